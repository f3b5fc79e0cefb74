#pragma once

#include "prealloc/system/id_set.hpp"

#include <cstdint>

// Both overwrite the memory that they are given.
namespace bench {

/// a = b + 3c over three arrays, a thread per CPU. Counted as STREAM does: 24 bytes an element.
[[nodiscard]] double triad_gb_per_second(char* memory, std::uint64_t size,
                                         const prealloc::IdSet& cpus);

/// The time of one load that depends on the last, over cache lines in random order.
[[nodiscard]] double latency_nanoseconds(char* memory, std::uint64_t size, int cpu);

} // namespace bench
