#pragma once

#include "libvirt/rollout.hpp"

namespace report {

/// What `enable` or `disable` did to one domain, and what is left for the operator: a line each.
[[nodiscard]] std::string rollout_text(const libvirt::Domain& domain,
                                       const libvirt::Switched& switched,
                                       const libvirt::Rollout& rollout);

} // namespace report
