#pragma once

#include "ctl/domains/named.hpp"
#include "survey/request.hpp"

namespace ctl {

/// `plan` for several domains, or for all if `sources` is empty. Returns the exit status.
int plan_domains(const std::vector<DomainSource>& sources, const config::Arguments& arguments);

/// Warnings about what a plan for this start cannot foresee.
[[nodiscard]] config::Words caveats_about(const libvirt::Start& start,
                                          const survey::Request& request);

} // namespace ctl
