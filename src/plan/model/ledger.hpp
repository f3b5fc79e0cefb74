#pragma once

#include "plan/model/page_counts.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/host.hpp"

namespace plan {

/// One node's pool, divided by who has each page. No page is counted twice.
struct NodePages {
    std::uint64_t total = 0;    ///< the size of the pool, which the other figures are not added to
    std::uint64_t free = 0;     ///< in the pool, and owed to nobody
    std::uint64_t owed = 0;     ///< in the pool, but a background fill is yet to take them
    std::uint64_t stock = 0;    ///< the service would hand them over or free them
    std::uint64_t kept = 0;     ///< stock that is kept warm for another guest, and goes last
    std::uint64_t growable = 0; ///< not in the pool, but the node's free memory would yield them

    [[nodiscard]] std::uint64_t available() const { return free + stock + kept; }
};

/// The host's pages of one size.
struct PoolPages {
    std::map<int, NodePages> nodes;
    std::uint64_t reserved = 0;   ///< of the free pages, on no node in particular
    std::uint64_t overcommit = 0; ///< pages that the kernel may still add on demand
    /// Of the other free pages, those that a neighbour may have taken while they were counted.
    /// Growth and stock make up for them where they can, but they never count as a shortage.
    std::uint64_t in_doubt = 0;

    [[nodiscard]] NodePages on(int node) const;
    [[nodiscard]] PageCounts by_node(std::uint64_t NodePages::*figure) const;
    [[nodiscard]] PageCounts available() const;
};

/// What a hugetlbfs mount's size= and min_size= leave, in pages.
struct MountLimit {
    std::optional<std::uint64_t> quota;
    std::uint64_t quota_free = 0;
    std::uint64_t set_aside = 0; ///< reserved for this mount's files already
};

/// The service's stock, as one guest sees it.
struct StockSummary {
    prealloc::PoolCounts pages; ///< its own, and what is kept for nobody else
    prealloc::PoolCounts kept;  ///< for other guests
    prealloc::IdSet nodes;      ///< where the stock that suits it best is
};

/// Who owns each hugepage of the host, and what limits one process's use of them.
struct Ledger {
    std::map<std::uint64_t, PoolPages> pools; ///< by page size
    std::vector<prealloc::HugetlbLimit> cgroup_limits;
    std::map<std::string, MountLimit> mounts; ///< by mount point

    Ledger() = default;
    /// `owed` is what background fills say that they have yet to take.
    explicit Ledger(const prealloc::Host& host, const StockSummary& stock = {},
                    const prealloc::Owed& owed = {});

    /// Leaves the last `bytes` of each node's pools out of account.
    void leave_out(std::uint64_t bytes);

    /// The most that a service could hold which does not say what it holds.
    [[nodiscard]] Ledger with_used_pages_as_stock() const;

    /// With `pages` free on their nodes and only reserved, as if they were not owed.
    [[nodiscard]] Ledger with_less_owed(const prealloc::PoolCounts& pages) const;
};

} // namespace plan
