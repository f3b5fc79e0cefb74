#include "plan/memory/budget.hpp"

#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <deque>

namespace plan {
namespace {

/// A backend's pages leave `from` for some other node.
struct Move {
    Budget::Movable* owner = nullptr;
    int from = 0;
};

/// Follows chains of moves from `nodes` to a node with free pages, and makes the first it finds.
std::uint64_t shift_once(Budget& budget, std::uint64_t wanted, const IdSet& nodes) {
    std::map<int, Move> reached_by;
    std::deque<int> queue(nodes.begin(), nodes.end());
    for (; !queue.empty(); queue.pop_front()) {
        const int node = queue.front();
        if (!nodes.contains(node) && count_on(budget.free, node) > 0) {
            break;
        }
        for (auto& owner : budget.movable) {
            for (const int next : count_on(owner.pages, node) > 0 ? owner.nodes - nodes : IdSet{}) {
                if (reached_by.try_emplace(next, Move{&owner, node}).second) {
                    queue.push_back(next);
                }
            }
        }
    }
    if (queue.empty()) {
        return 0;
    }
    auto pages = std::min(wanted, budget.free[queue.front()]);
    for (int to = queue.front(); !nodes.contains(to); to = reached_by[to].from) {
        pages = std::min(pages, reached_by[to].owner->pages[reached_by[to].from]);
    }
    for (int to = queue.front(); !nodes.contains(to); to = reached_by[to].from) {
        const auto [owner, from] = reached_by[to];
        owner->pages[from] -= pages;
        budget.free[from] += pages;
        owner->pages[to] += pages;
        budget.free[to] -= pages;
    }
    return pages;
}

} // namespace

Budget::Budget(const PoolPages& pool, const IdSet& allowed_nodes, Growth growth, bool spares_kept)
    : overcommit(pool.overcommit) {
    PageCounts pages = pool.available();
    take_from(pages, spares_kept ? pool.by_node(&NodePages::kept) : PageCounts{});
    free = only(pages, allowed_nodes);
    unreserved = prealloc::left_after(prealloc::total_pages(pages), pool.reserved);
    growable = growth == Growth::allowed ? pool.by_node(&NodePages::growable) : PageCounts{};
}

PageCounts Budget::take_evenly(std::uint64_t pages, const IdSet& nodes) {
    PageCounts taken = spread(pages, only(free, nodes));
    take_from(free, taken);
    return taken;
}

PageCounts Budget::take_in_order(std::uint64_t pages, const std::vector<int>& order) {
    PageCounts taken;
    for (const int node : order) {
        add_to(taken, take_evenly(pages - prealloc::total_pages(taken), {node}));
    }
    return taken;
}

void Budget::free_pages_on(std::uint64_t pages, const IdSet& nodes) {
    while (pages > 0) {
        const auto moved = shift_once(*this, pages, nodes);
        if (moved == 0) {
            return;
        }
        pages -= moved;
    }
}

PageCounts Budget::grow(std::uint64_t pages, const IdSet& nodes, const PageCounts& base) {
    PageCounts added = spread(pages, only(growable, nodes), base);
    take_from(growable, added);
    add_to(grown, added);
    unreserved += prealloc::total_pages(added);
    return added;
}

} // namespace plan
