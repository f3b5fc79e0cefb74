#pragma once

#include "plan/plan.hpp"

namespace launch {

/// If the backend is a DIMM that QEMU has unplugged, frees all that its file still has or has
/// reserved, and returns true. QEMU never closes the descriptor, and its discard misses both.
bool release_if_unplugged(int fd, const plan::BackendPlan& item);

} // namespace launch
