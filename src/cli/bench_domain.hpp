#pragma once

#include "bench/start.hpp"
#include "cli/domain_arguments.hpp"

namespace cli {

/// Returns the domain's command line for `bench start`. This process, and so every case, takes on
/// the domain's CPUs and nodes; what the configuration sets for the domain goes into `settings`.
[[nodiscard]] Words enter_domain(const std::vector<DomainSource>& sources,
                                 const Arguments& arguments, bench::StartSettings& settings);

} // namespace cli
