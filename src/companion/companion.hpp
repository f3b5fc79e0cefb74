#pragma once

#include "companion/start.hpp"
#include "report/outcome.hpp"
#include "report/reporter.hpp"

namespace companion {

/// What the launcher and QEMU get of a companion that has been started.
struct Links {
    prealloc::Descriptor monitor;               ///< QEMU's end, for the plan's `monitor_fd`
    std::vector<prealloc::Descriptor> for_qemu; ///< need only stay open while QEMU lives
    prealloc::Descriptor tracer;                ///< leads to the companion, if that traces us
};

/// Starts the process that does all that must happen after `exec`, for a plan with a monitor. If
/// the plan fills in place, the launcher is traced from here on. `outcome` is the launcher's.
[[nodiscard]] Links start_companion(Start start, report::Outcome& outcome,
                                    report::WhileHeld report);

} // namespace companion
