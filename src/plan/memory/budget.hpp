#pragma once

#include "plan/memory/allocation.hpp"

namespace plan {

/// A working copy of the ledger for one page size, while demands are served one after another.
struct Budget {
    /// Pool pages of a `bind` backend, which may move within its nodes to make room for another.
    struct Movable {
        std::size_t demand;
        IdSet nodes;
        PageCounts pages;
    };

    Budget(const PoolPages& pool, const IdSet& allowed_nodes, Growth growth, bool spares_kept);

    /// Takes up to `pages` evenly from `nodes`, as far as each has them.
    PageCounts take_evenly(std::uint64_t pages, const IdSet& nodes);
    /// Takes up to `pages` from the nodes in `order`, draining each in turn.
    PageCounts take_in_order(std::uint64_t pages, const std::vector<int>& order);
    /// Frees up to `pages` on `nodes` by moving earlier backends' pages to their other nodes.
    void free_pages_on(std::uint64_t pages, const IdSet& nodes);
    /// Adds up to `pages` to the pools of `nodes`, evening out `base`, if they may be grown.
    PageCounts grow(std::uint64_t pages, const IdSet& nodes, const PageCounts& base);

    PageCounts free;
    std::uint64_t unreserved = 0; ///< host-wide, and so possibly fewer than `free` adds up to
    std::uint64_t overcommit = 0;
    PageCounts growable;
    PageCounts grown;
    std::vector<Movable> movable;
    std::map<std::string, std::uint64_t> spent; ///< pages by cgroup file or mount point
};

} // namespace plan
