#include "service/server/peer.hpp"

#include "prealloc/cgroup.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"
#include "service/channel.hpp"
#include "status/selinux.hpp"

#include <fmt/core.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace service {

std::optional<gid_t> group_named(const std::string& name) {
    if (name.empty()) {
        return std::nullopt;
    }
    if (const group* entry = ::getgrnam(name.c_str())) {
        return entry->gr_gid;
    }
    if (const auto number = prealloc::parse_number(name); number && *number < UINT32_MAX) {
        return static_cast<gid_t>(*number);
    }
    throw prealloc::Error("there is no group '" + name + "'; 'getent group' lists them");
}

Peer Peer::of(int socket, const Groups& admitted) {
    const auto credentials = credentials_of_peer(socket);
    if (!credentials) {
        prealloc::throw_errno("identify a client");
    }
    const auto [pid, uid, gid] = *credentials;
    socklen_t length = 0;
    ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &length); // gives only the length
    std::vector<gid_t> groups(length / sizeof(gid_t), gid);
    ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &length);
    groups.push_back(gid);
    const auto is_in = [&](auto group) { return group && std::ranges::count(groups, *group) > 0; };
    return {pid,
            uid,
            gid,
            socket,
            uid == ::geteuid() || is_in(admitted.trusted),
            is_in(admitted.guests)};
}

void Peer::give(int fd) const {
    status::selinux::label_for_peer(fd, socket);
    if (::fchmod(fd, S_IRUSR | S_IWUSR) != 0 ||
        (uid != ::geteuid() && ::fchown(fd, uid, gid) != 0)) {
        prealloc::throw_errno("give a file to user", std::to_string(uid));
    }
}

void Peer::confine(std::vector<prealloc::FillJob>& files) const {
    const std::string status =
        prealloc::Sysroot().text_or_empty(fmt::format("/proc/{}/status", pid));
    // If the process that connected has gone, its PID may be another's by now.
    const auto owners = prealloc::split(prealloc::labelled_value(status, "Uid:"), "\t");
    if (owners.size() < 2 || prealloc::parse_number(owners[1]) != uid) {
        throw prealloc::Error("the service cannot see the client's process, and so not its cpuset");
    }
    const auto listed = prealloc::labelled_value(status, "Mems_allowed_list:");
    const prealloc::IdSet allowed =
        listed.empty() ? prealloc::read_node_ids({})
                       : prealloc::IdSet::parse(listed).value_or(prealloc::IdSet{});
    for (auto& job : files) {
        job.spill_nodes = job.spill_nodes & allowed;
        for (const auto& extent : job.extents) {
            if (!allowed.contains(extent.node)) {
                throw prealloc::Error(
                    fmt::format("node {} is outside the client's cpuset.mems", extent.node));
            }
        }
    }
}

bool Peer::has_hugetlb_limit(const std::vector<prealloc::FillJob>& files,
                             const prealloc::Sysroot& root) const {
    std::vector<std::uint64_t> sizes;
    for (const auto& job : files) {
        if (std::find(sizes.begin(), sizes.end(), job.page_size) == sizes.end()) {
            sizes.push_back(job.page_size);
        }
    }
    return !prealloc::read_hugetlb_limits(root, prealloc::read_mounts(root), sizes,
                                          std::to_string(pid))
                .empty();
}

} // namespace service
