#pragma once

#include "prealloc/pool_lock.hpp"

namespace launch {

/// A growth that the fill itself makes: its faults take surplus pages, on every node at once.
class GrowthByFilling {
public:
    /// Has a keeper raise overcommit, which it lowers again whatever becomes of us.
    /// Throws if that cannot be done.
    GrowthByFilling(const prealloc::PoolCounts& growth, prealloc::PoolLock& lock);
    GrowthByFilling(const GrowthByFilling&) = delete;
    GrowthByFilling& operator=(const GrowthByFilling&) = delete;
    /// Returns once overcommit is as it was.
    ~GrowthByFilling();

    /// Makes the pages persistent, and returns what `grow_pools` would have.
    [[nodiscard]] prealloc::Descriptor commit();

private:
    void lower_for_killed_keeper() const;

    prealloc::PoolCounts growth_;
    prealloc::PoolLock& lock_;
    std::map<std::uint64_t, std::uint64_t> raised_to_; ///< by page size, until the keeper answers
    prealloc::Descriptor keeper_;
    prealloc::Descriptor lifeline_;
};

} // namespace launch
