#pragma once

#include "prealloc/descriptor.hpp"

// A companion that is touching a guest's memory frees it a moment after the guest ends. So that a
// restart is not refused in that moment, each such helper is entered in the host's register twice:
// through a file that QEMU holds, and through one of its own. One entry alone means that pages are
// coming.
namespace launch {

struct HolderEntry {
    prealloc::Descriptor for_guest;
    prealloc::Descriptor for_helper; ///< to be closed after the memory
};

[[nodiscard]] HolderEntry register_page_holder();

/// Waits while helpers of guests that have ended are freeing pages.
void wait_for_returning_pages();

} // namespace launch
