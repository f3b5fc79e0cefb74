#pragma once

#include "ctl/bench/statistics.hpp"
#include "prealloc/host.hpp"

#include <functional>

namespace bench {

struct MemorySettings {
    std::uint64_t size = 0; ///< on each node
    std::uint64_t page_size = 0;
    unsigned runs = 3;
};

/// The CPUs of one node, working on the memory of another.
struct PairResult {
    int cpu_node = 0;
    int memory_node = 0;
    Samples zero_gib_s;
    Samples triad_gb_s;
    Samples latency_ns;
};

struct ScalingResult {
    int node = 0;
    unsigned workers = 0;
    Samples zero_gib_s;
};

struct MemoryResults {
    std::vector<PairResult> pairs;
    std::vector<ScalingResult> scaling;
};

[[nodiscard]] MemoryResults measure_memory(const prealloc::Host& host,
                                           const MemorySettings& settings,
                                           const std::function<void(unsigned)>& on_round);

} // namespace bench
