#pragma once

#include "plan/plan.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Grows the pools, which `lock` should hold, or throws and leaves them as they were.
///
/// A detached process does the growing, so that no death of ours can strand the pages. It gives
/// them back once every copy of the returned descriptor is closed: let QEMU inherit it.
[[nodiscard]] prealloc::Descriptor grow_pools(const prealloc::PoolCounts& growth,
                                              const prealloc::PoolLock& lock);

/// What would kill that process together with the guest, as in "its cgroup"; empty if nothing.
[[nodiscard]] std::string what_kills_the_keeper(const prealloc::Host& host);

/// Keeps `lock` held past our `exec`, until QEMU has taken its own hugepages.
void hold_lock_for_qemu(const plan::Appetite& appetite, const prealloc::PoolLock& lock,
                        const std::string& user);

} // namespace launch
