#include "plan/shortage.hpp"

#include "plan/node_choice.hpp"
#include "plan/spread.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <algorithm>
#include <fmt/core.h>

namespace plan {

using prealloc::format_size;
using prealloc::name_ids;

Shortage::Shortage(const Inputs& inputs, const Cure& cure, const BackendPlan& item, IdSet nodes)
    : inputs_(inputs), cure_(cure), item_(item), nodes_(std::move(nodes)),
      needed_(item.pages() - item.present_pages) {}

std::string Shortage::opening(std::uint64_t free) const {
    return fmt::format("backend {} needs {} page{} of {} on {}, but {} {} free", item_.backend.id,
                       needed_, needed_ == 1 ? "" : "s", format_size(item_.page_size),
                       name_ids("node", nodes_), free, free == 1 ? "is" : "are");
}

std::string Shortage::add_pages(std::uint64_t missing) const {
    if (const auto& failure = inputs_.facts.setbacks.cannot_grow; !failure.empty()) {
        return fmt::format(", and the pool cannot be grown: {}; have {} more reserved, at boot if "
                           "need be (hugepages=)",
                           failure, missing);
    }
    std::uint64_t added = 0;
    std::vector<std::string> commands;
    for (const auto& [id, pages] : cure_) {
        if (id.page_size == item_.page_size) {
            added += pages;
            const auto present = inputs_.facts.host.pools.at(id.page_size).on(id.node).total;
            commands.push_back(fmt::format("echo {} > {}/nr_hugepages", present + pages,
                                           prealloc::pool_directory(id)));
        }
    }
    if (added < missing) {
        const auto room =
            prealloc::total_pages(only(growth_room(inputs_.facts.host, item_.page_size), nodes_));
        // Growth leaves a hundredth of the free memory alone.
        const auto lacking =
            std::max<std::uint64_t>(prealloc::left_after(missing + added, room), 1) *
            item_.page_size / 99 * 100;
        return fmt::format(
            ", and there is too little free memory for --grow-pool or nr_hugepages to "
            "add {}; free {} there, or make the guest smaller",
            missing, format_size(lacking));
    }
    constexpr std::size_t most_shown = 4; // libvirt passes on only the last 1024 bytes
    if (commands.size() > most_shown) {
        return fmt::format(
            "; add {} to the nodes' nr_hugepages, as 'plan --grow-pool' lists, or use --grow-pool",
            added);
    }
    return fmt::format("; add {} with '{}', or use --grow-pool", added,
                       prealloc::join(commands, "; "));
}

std::string Shortage::unusable_nodes() const {
    const prealloc::Host& host = inputs_.facts.host;
    const bool fenced = host.memory_nodes().contains(nodes_.front());
    return fmt::format("{} to it: {}; {}bind it to {} instead", opening(0),
                       why_unusable(host, nodes_.front()), fenced ? "widen cpuset.mems, or " : "",
                       name_ids("node", host.self.allowed_nodes));
}

std::string Shortage::on_nodes(std::uint64_t free) const {
    const prealloc::Host& host = inputs_.facts.host;
    std::uint64_t in_pools = 0;
    for (const int node : nodes_) {
        in_pools += host.pools.at(item_.page_size).on(node).free;
    }
    std::string cause = in_pools > free ? " after the guest's other backends" : "";
    const IdSet wanted =
        item_.binding.mode == prealloc::Policy::bind ? item_.binding.nodes : host.memory_nodes();
    if (const IdSet fenced = (wanted & host.memory_nodes()) - host.self.allowed_nodes;
        !fenced.empty()) {
        cause += " (the cpuset excludes " + name_ids("node", fenced) + ")";
    }
    return opening(free) + cause + add_pages(needed_ - free);
}

std::string Shortage::reserved(std::uint64_t free) const {
    return fmt::format("{}, as other processes have reserved {} host-wide{}", opening(free),
                       inputs_.facts.host.pools.at(item_.page_size).reserved,
                       add_pages(needed_ - free));
}

std::string Shortage::cgroup(const prealloc::HugetlbLimit& limit, std::uint64_t free) const {
    return fmt::format("{} under the cgroup's limit of {}; raise it with 'echo {} > {}'",
                       opening(free), format_size(limit.limit_bytes),
                       limit.limit_bytes + (needed_ - free) * item_.page_size, limit.file);
}

std::string Shortage::quota(const prealloc::PathFacts& path, std::uint64_t free) const {
    const auto quota = path.quota_pages.value_or(0);
    // hugetlbfs ignores a new size= on a remount.
    return fmt::format("{} under the quota of {} on the mount {}; mount it afresh with size={}",
                       opening(free), format_size(quota * item_.page_size), path.mount_point,
                       (quota + needed_ - free) * item_.page_size);
}

std::string why_unusable(const prealloc::Host& host, int node) {
    if (!host.nodes.contains(node)) {
        return fmt::format("this host has no node {}", node);
    }
    if (!host.nodes.at(node).has_memory) {
        return fmt::format("node {} has no memory", node);
    }
    return fmt::format("this process's cpuset excludes node {}", node);
}

std::string no_such_size(const prealloc::Host& host, std::uint64_t page_size) {
    std::vector<std::string> sizes;
    for (const auto size : host.page_sizes()) {
        sizes.push_back(format_size(size));
    }
    return fmt::format("this host has no pages of {}; {}", format_size(page_size),
                       sizes.empty() ? "boot a kernel with CONFIG_HUGETLBFS"
                                     : "choose " + prealloc::join(sizes, " or "));
}

} // namespace plan
