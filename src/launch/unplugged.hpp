#pragma once

#include "plan/plan.hpp"
#include "qemu/guest.hpp"

namespace launch {

/// QEMU's directory in /proc, if the launcher asks; empty if QEMU will be another process.
[[nodiscard]] std::string qemus_proc_directory(const qemu::Guest& guest);

/// If the backend is a DIMM that QEMU has unplugged, frees all that its file still has or has
/// reserved, and returns true. QEMU never closes the descriptor, and its discard misses both.
/// `process` is from `qemus_proc_directory`.
bool release_if_unplugged(int fd, const plan::BackendPlan& item, const std::string& process);

} // namespace launch
