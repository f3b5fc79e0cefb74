#include "service/peer.hpp"

#include "prealloc/host/cgroup.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/guest.hpp"
#include "qemu/unreadable.hpp"
#include "service/words.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libvirt/selinux.hpp"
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
    ::libvirt::selinux::label_for_peer(fd, socket);
    if (::fchmod(fd, S_IRUSR | S_IWUSR) != 0 ||
        (uid != ::geteuid() && ::fchown(fd, uid, gid) != 0)) {
        prealloc::throw_errno("give a file to user", std::to_string(uid));
    }
}

prealloc::ProcessStatus Peer::status() const {
    prealloc::ProcessStatus status(prealloc::process_directory(pid));
    // If the process that connected has gone, its PID may be another's by now.
    if (const auto owners = status.numbers("Uid"); owners.size() < 2 || owners[1] != uid) {
        throw prealloc::Error("the service cannot see the client's process, and so not its cpuset");
    }
    return status;
}

std::uint64_t Peer::guest_bytes(std::size_t words) const {
    static_cast<void>(status());
    qemu::Argv argv = prealloc::read_arguments(prealloc::process_directory(pid));
    argv.erase(argv.begin(),
               argv.end() - static_cast<std::ptrdiff_t>(std::min(words, argv.size())));
    std::uint64_t bytes = 0;
    try {
        // Root must not open a file that a client's command line names.
        const auto no_file = [](const std::string& /*path*/) { return std::string(); };
        for (const auto& backend : argv.empty() ? std::vector<qemu::Backend>{}
                                                : qemu::read_guest(argv, no_file).backends) {
            bytes += backend.size;
        }
    } catch (const qemu::Unreadable&) { // no launcher orders growth for such a line
    }
    return bytes;
}

void Peer::leave_emulator_cgroup() const {
    const prealloc::Sysroot root;
    const auto cgroup =
        prealloc::find_cgroup(root, prealloc::read_mounts(root), "cpuset", std::to_string(pid));
    if (!cgroup.path.ends_with("/emulator") || cgroup.lineage.size() < 3) {
        throw prealloc::Error("its cpuset is not libvirt's for an emulator, and so is left alone");
    }
    // Only a process with one thread: a QEMU would take its vCPUs along.
    if (status().number("Threads") != 1) {
        throw prealloc::Error("only a process with one thread is moved");
    }
    root.write(cgroup.lineage[cgroup.lineage.size() - 2] + "/cgroup.procs", std::to_string(pid));
}

void Peer::confine(std::vector<prealloc::FillJob>& files) const {
    const prealloc::IdSet listed = status().ids("Mems_allowed_list");
    const prealloc::IdSet allowed = listed.empty() ? prealloc::read_node_ids({}) : listed;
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
