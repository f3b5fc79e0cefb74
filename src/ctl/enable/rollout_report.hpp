#pragma once

#include "ctl/enable/rollout.hpp"

namespace ctl {

/// What `enable` or `disable` did to one domain, and what is left for the operator: a line each.
[[nodiscard]] std::string rollout_text(const libvirt::Domain& domain, const Switched& switched,
                                       const Rollout& rollout);

} // namespace ctl
