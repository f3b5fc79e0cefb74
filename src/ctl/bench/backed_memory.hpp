#pragma once

#include <cstdint>

namespace bench {

/// If this host is itself a guest with a balloon, its hypervisor takes back memory that has been
/// free for a moment, and the next touch costs several times as much. Which case pays for that is
/// chance. So this touches `bytes` and frees them, just before a start is timed.
void have_memory_backed(std::uint64_t bytes);

} // namespace bench
