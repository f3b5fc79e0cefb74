#pragma once

#include "ctl/bench/chart.hpp"
#include "ctl/bench/memory.hpp"
#include "ctl/bench/start.hpp"

namespace bench {

/// A benchmark's results in each form that they can be given in.
struct BenchReport {
    Chart chart;
    std::string details; ///< follows the chart in a terminal
    std::string json;
};

[[nodiscard]] BenchReport start_report(const StandIn& guest, const std::vector<StartCase>& cases);
[[nodiscard]] BenchReport memory_report(const MemorySettings& settings,
                                        const MemoryResults& results);

} // namespace bench
