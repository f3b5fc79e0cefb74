#include "plan/memory/shortage.hpp"

#include "plan/model/page_counts.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace plan {

namespace {

using prealloc::format_size;

std::string how_to_add(const Facts& facts, std::uint64_t page_size, const IdSet& nodes,
                       std::uint64_t lacking, const MissingPages& missing) {
    if (!facts.restrictions.why_cannot_grow.empty()) {
        return fmt::format(", and the pool cannot be grown: {}; have {} more reserved, at boot if "
                           "need be (hugepages=)",
                           facts.restrictions.why_cannot_grow, lacking);
    }
    const PoolPages& pool = facts.ledger.pools.at(page_size);
    std::uint64_t added = 0;
    std::vector<std::string> commands;
    for (const auto& [id, pages] : missing) {
        if (id.page_size == page_size) {
            added += pages;
            commands.push_back(fmt::format("echo {} > {}/nr_hugepages",
                                           pool.on(id.node).total + pages,
                                           prealloc::pool_directory(id)));
        }
    }
    if (added < lacking) {
        const auto room = prealloc::total_pages(only(pool.by_node(&NodePages::growable), nodes));
        const auto pages = std::max<std::uint64_t>(prealloc::left_after(lacking + added, room), 1);
        return fmt::format(", and there is too little free memory for --grow-pool or nr_hugepages "
                           "to add {}; free {} there, or make the guest smaller",
                           lacking, format_size(pages * page_size));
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

/// Why the nodes have fewer pages for this backend than their pools seem to.
std::string hidden_causes(const Facts& facts, const BackendPlan& item, const Shortage& shortage) {
    const prealloc::Host& host = facts.host;
    const PoolPages& pool = facts.ledger.pools.at(item.page_size);
    std::string causes =
        prealloc::total_pages(only(pool.available(), shortage.nodes)) > shortage.free
            ? " after the guest's other backends"
            : "";
    if (const auto owed =
            prealloc::total_pages(only(pool.by_node(&NodePages::owed), shortage.nodes))) {
        causes += fmt::format(" ({} more are owed to background fills)", owed);
    }
    const IdSet wanted =
        item.binding.mode == prealloc::Policy::bind ? item.binding.nodes : host.memory_nodes();
    if (const IdSet fenced = (wanted & host.memory_nodes()) - host.self.allowed_nodes;
        !fenced.empty()) {
        causes += " (the cpuset excludes " + prealloc::name_ids("node", fenced) + ")";
    }
    return causes;
}

} // namespace

Notice shortage_notice(const Facts& facts, const BackendPlan& item, const Shortage& shortage,
                       const MissingPages& missing, const std::string& outcome) {
    const auto needed = item.pages() - item.present_pages;
    const auto lacking = needed - shortage.free;
    Notice result = notice(Kind::hugepages_short, "{}backend {} needs {} of {} on {}, but {}",
                           outcome, item.backend.id, counted(needed, "page", "pages"),
                           format_size(item.page_size), prealloc::name_ids("node", shortage.nodes),
                           counted(shortage.free, "is free", "are free"));
    const std::string limit = format_size(shortage.limit_bytes);
    const auto enough = shortage.limit_bytes + lacking * item.page_size;
    switch (shortage.cause) {
    case Shortage::Cause::unusable_nodes:
        result.text += fmt::format(
            " to it: {}; {}bind it to {} instead", why_unusable(facts.host, shortage.nodes.front()),
            facts.host.memory_nodes().contains(shortage.nodes.front()) ? "widen cpuset.mems, or "
                                                                       : "",
            prealloc::name_ids("node", facts.host.self.allowed_nodes));
        return result;
    case Shortage::Cause::cgroup:
        result.kind = Kind::other;
        result.text += fmt::format(" under the cgroup's limit of {}; raise it with 'echo {} > {}'",
                                   limit, enough, prealloc::shell_word(shortage.account));
        return result;
    case Shortage::Cause::mount: // hugetlbfs ignores a new size= on a remount
        result.text +=
            fmt::format(" under the quota of {} on the mount {}; mount it afresh with size={}",
                        limit, shortage.account, enough);
        return result;
    case Shortage::Cause::reservations:
        result.text += fmt::format(", as other processes have reserved {} host-wide",
                                   facts.ledger.pools.at(item.page_size).reserved);
        break;
    case Shortage::Cause::nodes:
        result.text += hidden_causes(facts, item, shortage);
        break;
    }
    result.addition = how_to_add(facts, item.page_size, shortage.nodes, lacking, missing);
    return result;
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

std::string page_size_advice(const prealloc::Host& host) {
    std::vector<std::string> sizes;
    for (const auto size : host.page_sizes()) {
        sizes.push_back(format_size(size));
    }
    return sizes.empty() ? "boot a kernel with CONFIG_HUGETLBFS"
                         : "choose " + prealloc::join(sizes, " or ");
}

std::string no_such_size(const prealloc::Host& host, std::uint64_t page_size) {
    return fmt::format("this host has no hugepages of {}; {}", format_size(page_size),
                       page_size_advice(host));
}

} // namespace plan
