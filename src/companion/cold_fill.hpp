#pragma once

#include "companion/handshake.hpp"
#include "companion/start.hpp"
#include "qemu/qmp.hpp"
#include "report/reporter.hpp"

namespace companion {

/// What the companion goes on with, once QEMU is no longer traced.
struct Released {
    report::WhileStarting report;
    std::optional<Targets> background; ///< nothing if QEMU could not be held
};

/// Holds QEMU once its RAM is mapped, fills and verifies what is not left to the background, and
/// lets it go. After a failure QEMU goes on, and preallocates what its line asked for. Returns
/// nothing if QEMU has ended, or the companion must.
[[nodiscard]] std::optional<Released>
hold_and_fill(Start& start, Handshake& handshake, qemu::Monitor& monitor, report::WhileHeld report);

} // namespace companion
