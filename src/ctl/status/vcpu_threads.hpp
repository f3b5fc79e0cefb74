#pragma once

#include "ctl/status/running_guest.hpp"

namespace status {

/// What the command line says about a QEMU's threads.
struct ThreadHints {
    std::size_t vcpus = 0; ///< 0 if unknown
    std::size_t thread_contexts = 0;
};

/// Fills in `guest.vcpus`, without touching any of its monitors.
void find_vcpus(const prealloc::Sysroot& root, const ThreadHints& hints, RunningGuest& guest);

} // namespace status
