// The steps of `make_plan` that decide about CPUs, and what others need to know of them.
#pragma once

#include "plan/model/plan.hpp"

namespace plan {

void plan_pins(const Inputs& inputs, Plan& plan);

void choose_crews(const Inputs& inputs, Plan& plan);

[[nodiscard]] prealloc::Crew crew_for(const Facts& facts, const Settings& settings, int node);

/// Adjusts the facts so that workers avoid running vCPUs, even if they must then use another node.
[[nodiscard]] Facts beside_running_guests(Facts facts, const IdSet& own_cpus = {});

/// False if QEMU's own policy may put these pages on another node, whoever touches them.
[[nodiscard]] bool lands_as_planned(const prealloc::Host& host, const Plan& plan,
                                    const BackendPlan& item, const prealloc::Extent& extent);

/// The CPUs that should zero the memory of `nodes`.
[[nodiscard]] IdSet fill_cpus_for(const Inputs& inputs, const IdSet& nodes);

} // namespace plan
