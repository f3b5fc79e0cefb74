#include "plan/facts.hpp"

namespace plan {

void Facts::update_ledger(const StockSummary& stock, const prealloc::PoolCounts& owed) {
    ledger = Ledger(host, stock, owed);
    stock_nodes = stock.nodes;
    for (const auto& [name, path] : paths) {
        if (path.quota_pages || path.set_aside_pages > 0) {
            ledger.mounts[path.mount_point] = {path.quota_pages, path.quota_free_pages,
                                               has_run_short ? 0 : path.set_aside_pages};
        }
    }
    for (auto& [page_size, pool] : ledger.pools) {
        pool.overcommit = has_run_short ? 0 : pool.overcommit;
    }
}

} // namespace plan
