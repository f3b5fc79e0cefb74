#pragma once

#include "ctl/bench/start.hpp"
#include "ctl/domains/named.hpp"

namespace bench {

/// Returns the domain's command line for `bench start`. This process, and so every case, takes on
/// the domain's CPUs and nodes; what the configuration sets for the domain goes into `settings`.
[[nodiscard]] config::Words enter_domain(const std::vector<ctl::DomainSource>& sources,
                                         const config::Arguments& arguments,
                                         StartSettings& settings);

} // namespace bench
