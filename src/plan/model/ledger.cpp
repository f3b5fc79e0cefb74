#include "plan/model/ledger.hpp"

#include "plan/model/room.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

namespace plan {

using prealloc::left_after;

NodePages PoolPages::on(int node) const {
    const auto found = nodes.find(node);
    return found == nodes.end() ? NodePages{} : found->second;
}

PageCounts PoolPages::by_node(std::uint64_t NodePages::*figure) const {
    PageCounts counts;
    for (const auto& [node, pages] : nodes) {
        counts[node] = pages.*figure;
    }
    return counts;
}

PageCounts PoolPages::available() const {
    PageCounts counts;
    for (const auto& [node, pages] : nodes) {
        counts[node] = pages.available();
    }
    return counts;
}

Ledger::Ledger(const prealloc::Host& host, const StockSummary& stock, const prealloc::Owed& owed)
    : cgroup_limits(host.self.limits) {
    const Room room(host, {}, {}, owed);
    for (const auto& [page_size, pool] : host.pools) {
        PoolPages& entry = pools[page_size];
        entry.reserved = pool.reserved;
        entry.overcommit = pool.overcommit_room();
        // Owed pages are reserved too. Anyone can say that some are; the kernel's figure caps it.
        auto believable = pool.reserved + pool.just_taken;
        const PageCounts growable = room.in_pages_of(page_size);
        for (const auto& [node, counts] : pool.nodes) {
            const auto in =
                [id = prealloc::PoolId{page_size, node}](const prealloc::PoolCounts& figures) {
                    return figures.contains(id) ? figures.at(id) : 0;
                };
            const auto owed_here = std::min({in(owed.pages), counts.free, believable});
            believable -= owed_here;
            entry.reserved = left_after(entry.reserved, owed_here);
            entry.nodes[node] = {counts.total,   counts.free - owed_here,
                                 owed_here,      in(stock.pages),
                                 in(stock.kept), count_on(growable, node)};
        }
        const auto free = prealloc::total_pages(entry.by_node(&NodePages::free));
        entry.in_doubt = left_after(std::min(believable, free), entry.reserved);
    }
    // A limit on use meets owed pages only as they are touched. The cgroup's own are those that it
    // has reserved.
    for (auto& limit : cgroup_limits) {
        const auto all = prealloc::total_pages(pools[limit.page_size].by_node(&NodePages::owed));
        limit.used_bytes += std::min(
            all * limit.page_size, left_after(limit.reserved_bytes.value_or(0), limit.used_bytes));
    }
}

void Ledger::leave_out(std::uint64_t bytes) {
    for (auto& [page_size, pool] : pools) {
        for (auto& [node, pages] : pool.nodes) {
            pages.free = left_after(pages.free, prealloc::pages_for(bytes, page_size));
        }
    }
}

Ledger Ledger::with_used_pages_as_stock() const {
    Ledger hopeful = *this;
    for (auto& [page_size, pool] : hopeful.pools) {
        for (auto& [node, pages] : pool.nodes) {
            pages.stock = left_after(pages.total, pages.free + pages.owed + pages.kept);
        }
    }
    return hopeful;
}

Ledger Ledger::with_less_owed(const prealloc::PoolCounts& pages) const {
    Ledger hopeful = *this;
    for (const auto& [id, count] : pages) {
        PoolPages& pool = hopeful.pools[id.page_size];
        const auto moved = std::min(count, pool.nodes[id.node].owed);
        pool.nodes[id.node].owed -= moved;
        pool.nodes[id.node].free += moved;
        pool.reserved += moved;
    }
    return hopeful;
}

} // namespace plan
