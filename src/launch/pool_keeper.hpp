#pragma once

#include "plan/plan.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Grows the pools, which `lock` should hold, or throws and leaves them as they were.
///
/// A detached process does the growing, so that no death of ours can strand the pages. It gives
/// them back once every copy of the returned descriptor is closed: let QEMU inherit it.
[[nodiscard]] prealloc::Descriptor grow_pools(const prealloc::PoolCounts& growth,
                                              prealloc::PoolLock& lock);

/// A growth that the fill itself makes: its faults take surplus pages, on every node at once.
class GrowthByFilling {
public:
    /// Has the same kind of process raise overcommit, which it lowers again whatever becomes of us.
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
    std::map<std::uint64_t, std::uint64_t> raised_to_; ///< by page size, until the keeper answers
    prealloc::Descriptor keeper_;
    prealloc::Descriptor lifeline_;
};

/// What that process does. It closes `locks` and answers "grown", or the reason why not.
void keep_grown_pages(const prealloc::PoolCounts& growth, int answer_fd, int lifeline_fd,
                      const std::vector<int>& locks = {});

/// The size of those pools, which shows how a growth is getting on.
[[nodiscard]] std::uint64_t pages_in_pools(const prealloc::PoolCounts& pools);

/// Empty if this process may grow the pools itself.
[[nodiscard]] std::string why_cannot_grow(const prealloc::Host& host);

/// What would kill that process together with the guest, as in "its cgroup"; empty if nothing.
[[nodiscard]] std::string what_kills_the_keeper(const prealloc::Host& host);

} // namespace launch
