#pragma once

#include "prealloc/pools/pools.hpp"
#include "prealloc/system/descriptor.hpp"

#include <chrono>

// A companion that is touching a guest's memory frees it a moment after the guest ends. So that a
// restart is not refused in that moment, each such helper is entered in the host's register twice:
// through a file that QEMU holds, and through one of its own. One entry alone means that pages are
// coming.
namespace prealloc {

/// How long after its death a process may take to begin freeing its pages.
inline constexpr std::chrono::seconds time_to_die{2};

struct FillerEntry {
    Descriptor for_guest;
    Descriptor for_helper; ///< to be closed after the memory
};

[[nodiscard]] FillerEntry register_filler();

/// Waits while helpers of guests that have ended are freeing pages.
void wait_for_returning_pages();

/// Waits while pages are being freed, as by a service that has died, until these are free.
[[nodiscard]] bool have_come_free(const PoolCounts& pages);

} // namespace prealloc
