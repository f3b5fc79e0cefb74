#include "plan/shortage.hpp"

#include "plan/node_choice.hpp"
#include "plan/spread.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <algorithm>
#include <fmt/core.h>

namespace plan {

namespace {

using prealloc::format_size;

Notice::Clause how_to_add(const Facts& facts, std::uint64_t page_size, const IdSet& nodes,
                          std::uint64_t lacking, const MissingPages& missing) {
    if (!facts.restrictions.why_cannot_grow.empty()) {
        return {Kind::reserve_at_boot, {facts.restrictions.why_cannot_grow, lacking}};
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
        // Growth leaves a hundredth of the free memory alone.
        return {Kind::free_memory_first, {lacking, Bytes{pages * page_size / 99 * 100}}};
    }
    constexpr std::size_t most_shown = 4; // libvirt passes on only the last 1024 bytes
    if (commands.size() > most_shown) {
        return {Kind::add_pages_on_many_nodes, {added}};
    }
    return {Kind::add_pages, {added, prealloc::join(commands, "; ")}};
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
    const auto notice = [&](Kind kind, const std::vector<Notice::Value>& more, bool adding_helps) {
        Notice result{kind,
                      {outcome, item.backend.id, Counted{needed, "page", "pages"},
                       Bytes{item.page_size}, Named{"node", shortage.nodes},
                       Counted{shortage.free, "is free", "are free"}}};
        result.values.insert(result.values.end(), more.begin(), more.end());
        if (adding_helps) {
            result.sequel.push_back(
                how_to_add(facts, item.page_size, shortage.nodes, lacking, missing));
        }
        return result;
    };
    const Bytes limit{shortage.limit_bytes};
    const auto enough = shortage.limit_bytes + lacking * item.page_size;
    switch (shortage.cause) {
    case Shortage::Cause::unusable_nodes:
        return notice(Kind::nodes_unusable,
                      {why_unusable(facts.host, shortage.nodes.front()),
                       facts.host.memory_nodes().contains(shortage.nodes.front())
                           ? "widen cpuset.mems, or "
                           : "",
                       Named{"node", facts.host.self.allowed_nodes}},
                      false);
    case Shortage::Cause::reservations:
        return notice(Kind::pages_reserved, {facts.ledger.pools.at(item.page_size).reserved}, true);
    case Shortage::Cause::cgroup:
        return notice(Kind::cgroup_short, {limit, enough, prealloc::shell_word(shortage.account)},
                      false);
    case Shortage::Cause::mount: // hugetlbfs ignores a new size= on a remount
        return notice(Kind::mount_short, {limit, shortage.account, enough}, false);
    case Shortage::Cause::nodes:
        break;
    }
    return notice(Kind::nodes_short, {hidden_causes(facts, item, shortage)}, true);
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
