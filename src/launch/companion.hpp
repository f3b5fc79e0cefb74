#pragma once

#include "launch/inheritance.hpp"
#include "launch/outcome.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/pool_lock.hpp"
#include "service/client.hpp"

namespace launch {

/// Other launches could not be told of a background fill.
class CannotFillBehind : public prealloc::Error {
public:
    using Error::Error;
};

/// What the companion takes over from the launcher.
struct Errand {
    plan::Inputs inputs;
    Outcome& outcome;
    Observer& observer;
    prealloc::PoolLock& lock;
    prealloc::CpuClaims* claims; ///< may be null
    service::Client& service;
};

/// Starts the process that does all that must happen after `exec`, for a plan with a monitor. If
/// the plan fills in place, the launcher is traced from here on, or `CannotTrace` is thrown.
void start_companion(const Errand& errand, Inheritance& inheritance);

} // namespace launch
