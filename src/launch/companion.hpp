#pragma once

#include "launch/inheritance.hpp"
#include "launch/owed_pages.hpp"
#include "launch/reporter.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/pool_lock.hpp"
#include "warm/client.hpp"

namespace launch {

/// What the companion takes over from the launcher.
struct Errand {
    plan::Inputs inputs;
    Outcome& outcome;
    Reporter& reporter;
    prealloc::PoolLock& lock;
    prealloc::CpuClaims* claims;    ///< may be null
    std::optional<OwedPages>& owed; ///< the ordinary pages that are filled while QEMU is held
    warm::Client& service;
};

/// Starts the process that does all that must happen after `exec`, for a plan with a monitor. If
/// the plan fills in place, the launcher is traced from here on.
void start_companion(const Errand& errand, Inheritance& inheritance);

} // namespace launch
