#pragma once

#include "prealloc/descriptor.hpp"
#include "prealloc/pools.hpp"

#include <chrono>
#include <functional>
#include <list>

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

    /// Adds `pages` free pages to each pool, or undoes what it did and throws.
    void grow(const PoolCounts& pages);
    /// The same, but returns early once `is_cancelled` says so. What it has added is then owed.
    void grow_until(const PoolCounts& pages, const std::function<bool()>& is_cancelled);

    /// Makes up to `pages` surplus pages persistent, as if they had been grown. If they are on
    /// several nodes this writes the host-wide figure: hold the lock on all pools of that size.
    void adopt_surplus(const PoolCounts& pages);

    /// Takes out as many as are free. A page in use stays: removing it would make it a surplus
    /// page, which a guest loses for good when it discards it.
    void repay();

    [[nodiscard]] const PoolCounts& owed() const { return owed_; }

private:
    void grow_pool(PoolId id, std::uint64_t pages, const std::function<bool()>& is_cancelled);
    /// Returns how many the kernel granted.
    std::uint64_t add_pages(PoolId id, std::uint64_t pages);
    void shrink_pool(PoolId id, std::uint64_t pages);
    void set_persistent(PoolId id, std::uint64_t pages) const;
    void compact(int node) const;

    Sysroot root_;
    PoolCounts owed_;
};

/// Raises `nr_overcommit_hugepages` while it exists, so that page faults grow the pools: on every
/// node at once, and with one zeroing, where writing `nr_hugepages` is serial.
class OvercommitWindow {
public:
    /// Throws where that cannot be done safely: another window is open, a pool has surplus pages
    /// already, or the kernel does not overcommit that page size.
    explicit OvercommitWindow(const PoolCounts& pages);

private:
    /// One page size's raise, which is undone with it.
    struct Raise {
        Raise(std::uint64_t size, std::uint64_t count);
        Raise(const Raise&) = delete;
        Raise& operator=(const Raise&) = delete;
        ~Raise();

        std::string file;
        std::uint64_t pages;
        Descriptor turn;
    };

    std::list<Raise> raises_;
};

} // namespace prealloc
