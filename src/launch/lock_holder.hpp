#pragma once

#include "plan/plan.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Starts `prealloc-lock`, which keeps `lock` held past our `exec`, until the QEMU that runs `argv`
/// has its hugepages, has ended, or has stopped taking any.
void hold_lock_for_qemu(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                        const qemu::Argv& argv);

} // namespace launch
