#pragma once

#include "bench/memory.hpp"
#include "bench/start.hpp"
#include "report/chart.hpp"

namespace report {

/// A benchmark's results in each form that they can be given in.
struct BenchReport {
    Chart chart;
    std::string details; ///< follows the chart in a terminal
    std::string json;
};

[[nodiscard]] BenchReport start_report(const bench::StandIn& guest,
                                       const std::vector<bench::StartCase>& cases);
[[nodiscard]] BenchReport memory_report(const bench::MemorySettings& settings,
                                        const bench::MemoryResults& results);

} // namespace report
