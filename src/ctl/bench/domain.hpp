#pragma once

#include "ctl/bench/start.hpp"
#include "ctl/domains/named.hpp"

namespace bench {

/// Returns the command line of a domain or a running guest for `bench start`. This process, and so
/// every case, takes on its CPUs and nodes; what the configuration sets for it goes into
/// `settings`.
[[nodiscard]] config::Words enter_domain(const std::vector<ctl::DomainSource>& sources,
                                         const config::Arguments& arguments,
                                         StartSettings& settings);

} // namespace bench
