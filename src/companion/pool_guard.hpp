#pragma once

#include "plan/model/plan.hpp"
#include "prealloc/pool_lock.hpp"

#include <chrono>
#include <functional>

#include <sys/types.h>

namespace companion {

/// Waits up to that long for news, and gives QEMU's process; nothing once there is no need to wait.
using FindQemu = std::function<std::optional<pid_t>(std::chrono::milliseconds)>;

/// Shows QEMU's progress on `lock`, and returns when it has its hugepages, has ended, or has
/// stopped taking any.
void wait_for_qemus_pages(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                          const FindQemu& find_qemu);

/// Starts a helper that does only that, for a QEMU that is given no monitor.
void start_pool_guard(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                      const qemu::Argv& argv);

} // namespace companion
