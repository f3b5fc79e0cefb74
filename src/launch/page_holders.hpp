#pragma once

#include "prealloc/descriptor.hpp"
#include <chrono>

// A helper that has a guest's memory open frees it a moment after the guest ends. So that a restart
// is not refused in that moment, each such helper is entered in the host's register twice: through
// a file that QEMU holds, and through one of its own. One entry alone means that pages are coming.
namespace launch {

struct HolderEntry {
    prealloc::Descriptor for_guest;
    prealloc::Descriptor for_helper; ///< to be closed after the memory
};

[[nodiscard]] HolderEntry register_page_holder();

/// Waits while helpers of guests that have ended are freeing pages.
void wait_for_returning_pages();

/// Follows pages that are coming free. Only a new high counts, so no neighbour can keep it going.
class FreeingWatch {
public:
    explicit FreeingWatch(std::chrono::seconds patience) : patience_(patience) {}

    /// False once none has come free for the patience.
    [[nodiscard]] bool is_going_on();

private:
    std::chrono::seconds patience_;
    std::chrono::steady_clock::time_point advanced_ = std::chrono::steady_clock::now();
    std::uint64_t most_free_ = 0;
};

} // namespace launch
