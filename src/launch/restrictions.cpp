#include "launch/restrictions.hpp"

#include "launch/pool_keeper.hpp"
#include "launch/syscall_filter.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

namespace launch {
namespace {

using prealloc::left_after;
using prealloc::Sysroot;

template <typename Resource>
rlim_t soft_limit(Resource resource) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(resource, &limit);
    return limit.rlim_cur;
}

/// Nothing if the cgroup's files are hidden.
std::optional<std::uint64_t> spare_in_cgroup(const std::vector<prealloc::Mount>& mounts) {
    const Sysroot root;
    const auto lineage = prealloc::find_cgroup(root, mounts, "pids").lineage;
    std::uint64_t spare = UINT64_MAX;
    for (const auto& directory : lineage) {
        const auto number = [&](const char* file) {
            return prealloc::parse_number(prealloc::trim(root.text_or_empty(directory + file)));
        };
        if (const auto most = number("/pids.max")) {
            spare = std::min(spare, left_after(*most, number("/pids.current").value_or(0)));
        }
    }
    const bool is_visible =
        lineage.empty() || prealloc::Descriptor(::open((lineage.back() + "/cgroup.procs").c_str(),
                                                       O_RDONLY | O_CLOEXEC));
    return is_visible ? std::optional(spare) : std::nullopt;
}

/// What the user's limit would leave if every task on the host were this user's.
std::uint64_t least_spare_for_user() {
    const std::string load = Sysroot().text_or_empty("/proc/loadavg");
    const auto fields = prealloc::split(load, " /");
    const auto tasks = fields.size() > 4 ? prealloc::parse_number(fields[4]) : std::nullopt;
    return tasks ? left_after(soft_limit(RLIMIT_NPROC), *tasks) : 0;
}

std::uint64_t count_by_trying(std::uint64_t wanted) {
    std::promise<void> done;
    const std::shared_future<void> release = done.get_future();
    std::vector<std::jthread> threads;
    try {
        while (threads.size() < wanted) {
            threads.emplace_back([release] { release.wait(); });
        }
    } catch (const std::system_error&) { // the limit
    }
    done.set_value();
    return threads.size();
}

/// Each thread takes address space for a stack and a malloc arena.
std::uint64_t spare_in_address_space(const qemu::Guest& guest) {
    constexpr std::uint64_t qemu_itself = 2 * prealloc::GiB;
    constexpr std::uint64_t arena = 64 * prealloc::MiB;
    const rlim_t stack = soft_limit(RLIMIT_STACK);
    auto room = left_after(std::min(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA)), qemu_itself);
    for (const qemu::Backend& backend : guest.backends) {
        room = left_after(room, backend.size);
    }
    return room / (arena + (stack == RLIM_INFINITY ? 0 : stack));
}

} // namespace

bool has_capability(int capability) {
    const std::string status = Sysroot().text_or_empty("/proc/self/status");
    const auto held = prealloc::parse_number(prealloc::labelled_value(status, "CapEff:"), 16);
    return (held.value_or(0) >> capability & 1) != 0;
}

plan::Restrictions read_restrictions(const Sysroot& root, const prealloc::Host& host,
                                     const qemu::Guest& guest, const plan::Settings& settings) {
    plan::Restrictions restrictions;
    const bool locks = guest.pins_for_dma || guest.locks_memory || guest.locks_on_fault;
    if (locks || guest.has_resident_ram() || settings.always_preallocates) {
        restrictions.memory_limits = prealloc::read_memory_limits(root, host.mounts);
    }
    if (root.is_live()) {
        restrictions.why_untraceable = settings.is_forecast ? "" : why_filter_forbids_tracing();
        restrictions.may_fork = !has_syscall_filter() || has_forked_under_filter();
        restrictions.may_bind_memory =
            !(settings.assigns_nodes() || settings.background_fill) || prealloc::may_bind_memory();
        restrictions.largest_file = soft_limit(RLIMIT_FSIZE);
        restrictions.lockable_bytes = locks && !has_capability(CAP_IPC_LOCK)
                                          ? std::optional(soft_limit(RLIMIT_MEMLOCK))
                                          : std::nullopt;
        restrictions.helpers_die_with = settings.grow_pool ? what_kills_the_keeper(host) : "";
    }
    return restrictions;
}

std::uint64_t spare_threads(const std::vector<prealloc::Mount>& mounts, const qemu::Guest& guest,
                            std::uint64_t wanted) {
    const auto in_cgroup = spare_in_cgroup(mounts);
    const auto most = std::min(in_cgroup.value_or(UINT64_MAX), spare_in_address_space(guest));
    const auto least = in_cgroup ? std::min(most, least_spare_for_user()) : 0;
    return least >= std::min(most, wanted) ? least : count_by_trying(std::min(most, wanted));
}

std::vector<int> free_descriptors(std::size_t wanted, std::uint64_t own_needs) {
    const auto ceiling =
        std::min<rlim_t>(left_after(soft_limit(RLIMIT_NOFILE), own_needs), INT32_MAX);
    std::vector<int> numbers;
    for (int fd = STDERR_FILENO + 1; numbers.size() < wanted && fd < static_cast<int>(ceiling);
         ++fd) {
        // Our own files are all close-on-exec.
        const int flags = ::fcntl(fd, F_GETFD);
        if (flags < 0 || (flags & FD_CLOEXEC) != 0) {
            numbers.push_back(fd);
        }
    }
    return numbers;
}

void require_whole_view(const Sysroot& root, const prealloc::Host& host, bool with_pools) {
    const std::string nodes = "/sys/devices/system/node";
    const auto hidden = [](const std::string& what, const std::string& directory) {
        return Unchanged(fmt::format("{} cannot be seen in {}; do not mask it", what, directory));
    };
    if (host.nodes.size() == 1 && root.numbered(nodes, "node").empty()) {
        const std::string status = root.text_or_empty("/proc/self/status");
        if (prealloc::IdSet::parse(prealloc::labelled_value(status, "Mems_allowed_list:"))
                    .value_or(prealloc::IdSet{}) -
                host.node_ids() !=
            prealloc::IdSet{}) {
            throw hidden("this host's nodes", nodes);
        }
    }
    if (host.self.allowed_nodes.empty()) {
        throw hidden("this process's nodes", nodes);
    }
    if (!root.is_live()) { // a capture may well lack the rest
        return;
    }
    if (const auto online = root.ids(nodes + "/online");
        online && !host.node_ids().includes(*online)) {
        throw hidden("this host's nodes", nodes);
    }
    for (const auto& [id, node] : host.nodes) {
        if (!node.total_bytes && !root.numbered(nodes, "node").empty()) {
            throw hidden(fmt::format("node {}", id), nodes);
        }
    }
    for (const auto& [page_size, pool] : host.pools) {
        const auto host_wide = prealloc::host_pool_directory(page_size);
        if (with_pools && ::access((host_wide + "/resv_hugepages").c_str(), R_OK) != 0) {
            throw hidden("the pools", "/sys/kernel/mm/hugepages");
        }
        for (const int node : with_pools ? host.self.allowed_nodes : prealloc::IdSet{}) {
            if (!pool.nodes.contains(node)) {
                throw hidden(fmt::format("node {}'s pools", node), nodes);
            }
        }
    }
}

} // namespace launch
