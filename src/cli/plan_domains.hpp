#pragma once

#include "cli/domain_arguments.hpp"

namespace cli {

/// `plan` for several domains, or for all if `sources` is empty. Returns the exit status.
int plan_domains(const std::vector<DomainSource>& sources, const Arguments& arguments);

/// What a plan for this start has to leave out of account.
[[nodiscard]] Words doubts_about(const libvirt::Start& start, const launch::Request& request);

} // namespace cli
