#pragma once

#include "prealloc/pools/pools.hpp"

#include <chrono>
#include <functional>

namespace prealloc {

/// Pages that were added to the host's pools and are to be taken out again.
///
/// Every change is relative and read back, because the kernel may grant less than is written and
/// its figure includes surplus pages. Loans take turns at that, so none loses another's update,
/// except on a kernel without NUMA or compaction, which has no file to take turns on.
/// Hold the `PoolLock` all the same, or a launch may count on pages that are about to go.
class PoolLoan {
public:
    /// How long a growth may add no page before it counts as stuck: compaction shows no progress.
    static constexpr std::chrono::seconds patience{60};

    explicit PoolLoan(Sysroot root = {}) : root_(std::move(root)) {}

    /// Adds `pages` free pages to each pool, or undoes what it did and throws. It returns early
    /// once `is_cancelled` says so; what it has added is then borrowed.
    void grow(const PoolCounts& pages, const std::function<bool()>& is_cancelled);

    /// Takes out as many as are free. A page in use stays: removing it would make it a surplus
    /// page, which a guest loses for good when it discards it. So do the free pages that
    /// are `spoken_for`: the kernel's own reservations hold no node.
    void repay(const PoolCounts& spoken_for = {});

    [[nodiscard]] const PoolCounts& borrowed() const { return borrowed_; }

private:
    void grow_pool(PoolId id, std::uint64_t pages, const std::function<bool()>& is_cancelled);
    /// Returns how many the kernel granted.
    std::uint64_t add_pages(PoolId id, std::uint64_t pages);
    void shrink_pool(PoolId id, std::uint64_t pages, std::uint64_t spoken_for = 0);
    void set_persistent(PoolId id, std::uint64_t pages) const;
    void compact(int node) const;

    Sysroot root_;
    PoolCounts borrowed_;
};

} // namespace prealloc
