// Demands draw on one budget per page size, those with the least choice first. Where the pools may
// grow, a first try leaves the stock that is kept for other guests alone.
#include "plan/memory/allocation.hpp"

#include "plan/memory/serve_demand.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <tuple>

namespace plan {
namespace {

using prealloc::left_after;
using prealloc::Policy;
using prealloc::total_pages;

std::vector<std::size_t> serving_order(const std::vector<PageDemand>& demands,
                                       std::uint64_t page_size) {
    std::vector<std::size_t> order;
    for (std::size_t index = 0; index < demands.size(); ++index) {
        if (demands[index].page_size == page_size) {
            order.push_back(index);
        }
    }
    const auto freedom = [&](std::size_t index) {
        const PageDemand& demand = demands[index];
        const Policy mode = demand.binding.mode;
        return std::tuple(demand.need, mode != Policy::bind, mode == Policy::none,
                          demand.binding.nodes.size(), !demand.goes_first);
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](auto left, auto right) { return freedom(left) < freedom(right); });
    return order;
}

/// What each node's free pages lack, and then what other processes' reservations take of the rest.
PageCounts stock_to_give_up(const PoolPages& pool, const Budget& before, const Budget& after) {
    PageCounts lacking = before.free;
    take_from(lacking, after.free);
    take_from(lacking, pool.by_node(&NodePages::free));
    const auto taken = left_after(before.unreserved + total_pages(after.grown), after.unreserved);
    const auto at_hand = total_pages(pool.by_node(&NodePages::free)) + total_pages(after.grown) +
                         total_pages(lacking);
    auto rest = taken > 0 ? left_after(taken + pool.reserved + pool.in_doubt, at_hand) : 0;
    for (const bool with_kept : {false, true}) {
        for (const auto& [node, pages] : pool.nodes) {
            const auto more = std::min(
                rest, left_after(pages.stock + (with_kept ? pages.kept : 0), lacking[node]));
            lacking[node] += more;
            rest -= more;
        }
    }
    return only(lacking, prealloc::nodes_of(lacking));
}

Allocation allocate(const Ledger& ledger, const prealloc::Host& host,
                    const std::vector<PageDemand>& demands, Growth growth, bool spares_kept) {
    Allocation allocation;
    auto& grants = allocation.grants;
    grants.resize(demands.size());
    for (std::size_t index = 0; index < demands.size(); ++index) {
        if (!ledger.pools.contains(demands[index].page_size)) {
            grants[index].shortage = {
                Shortage::Cause::nodes, usable_nodes(demands[index].binding, host), 0, {}, 0, true};
        }
    }
    for (const auto& [page_size, pool] : ledger.pools) {
        const Budget start(pool, host.self.allowed_nodes, growth, spares_kept);
        Budget budget = start;
        for (const auto index : serving_order(demands, page_size)) {
            Budget trial = budget;
            grants[index] = serve_demand(ledger, host, demands[index], index, trial);
            if (auto& shortage = grants[index].shortage) {
                shortage->is_host_wide =
                    !demands[index].may_hold_reservation &&
                    demands[index].pages > budget.unreserved + budget.overcommit;
            } else {
                budget = std::move(trial);
            }
        }
        for (const auto& moved : budget.movable) {
            grants[moved.demand].shares = only(moved.pages, prealloc::nodes_of(moved.pages));
        }
        for (const auto& [node, pages] : budget.grown) {
            allocation.growth[{page_size, node}] = pages;
        }
        for (const auto& [node, pages] : stock_to_give_up(pool, start, budget)) {
            allocation.from_stock[{page_size, node}] = pages;
        }
    }
    return allocation;
}

} // namespace

std::vector<PageDemand> exact_demands(const prealloc::PoolCounts& pages) {
    std::vector<PageDemand> demands;
    for (const auto& [pool, count] : pages) {
        if (count > 0) {
            demands.push_back({pool.page_size, count, {Policy::bind, {pool.node}}});
        }
    }
    return demands;
}

std::optional<std::size_t> Allocation::first_short() const {
    const auto found = std::find_if(grants.begin(), grants.end(),
                                    [](const Grant& grant) { return grant.shortage.has_value(); });
    return found == grants.end() ? std::nullopt
                                 : std::optional<std::size_t>(found - grants.begin());
}

Allocation allocate_pages(const Ledger& ledger, const prealloc::Host& host,
                          const std::vector<PageDemand>& demands, Growth growth) {
    if (growth == Growth::allowed) {
        if (Allocation sparing = allocate(ledger, host, demands, growth, true);
            !sparing.first_short()) {
            return sparing;
        }
    }
    return allocate(ledger, host, demands, growth, false);
}

IdSet usable_nodes(const prealloc::MemoryPolicy& binding, const prealloc::Host& host) {
    const IdSet& allowed = host.self.allowed_nodes;
    return binding.mode == Policy::none ? allowed : binding.nodes & allowed;
}

} // namespace plan
