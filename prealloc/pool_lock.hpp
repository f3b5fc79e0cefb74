#pragma once

#include "prealloc/pools/pools.hpp"
#include "prealloc/system/descriptor.hpp"

#include <chrono>
#include <functional>
#include <set>

namespace prealloc {

/// Keeps other launchers off some pools, from the check to the end of the fill.
///
/// Each lock is a `flock` on the pool's own sysfs directory. Any user can take it, there is no file
/// to create or remove, and it ends with its holder.
class PoolLock {
public:
    /// How long a holder may show no progress before it counts as stuck.
    static constexpr std::chrono::seconds patience{5};

    PoolLock() = default;
    /// Waits for all `pools`. Never throws for a lock it cannot get: see `warning`.
    explicit PoolLock(const std::set<PoolId>& pools);

    /// The same, but gives up once `is_cancelled` says so.
    PoolLock(const std::set<PoolId>& pools, const std::function<bool()>& is_cancelled);

    /// Tells those who wait that the holder is getting on, if `done` differs from the last call's.
    void show_progress(std::uint64_t done);

    /// Lets go of all others.
    void release_all_but(const std::set<PoolId>& pools);
    /// Why some pool is not locked; empty if all are.
    [[nodiscard]] const std::string& warning() const { return warning_; }
    [[nodiscard]] std::vector<int> descriptors() const;

private:
    std::map<PoolId, Descriptor> files_;
    std::string warning_;
    std::uint64_t shown_ = 0;
};

} // namespace prealloc
