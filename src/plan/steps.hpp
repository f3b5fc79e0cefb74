#pragma once

#include "plan/model/plan.hpp"

// The steps of `make_plan` that look at memory and CPUs together.
namespace plan {

/// Refuses settings that this host cannot meet, whatever the guest.
void check_settings(const Inputs& inputs, Plan& plan);
/// Warns of lines that QEMU accepts, but that do not do what they were written for.
void check_intent(const Inputs& inputs, Plan& plan);

void write_arguments(const Inputs& inputs, Plan& plan);

/// Notes libvirt's pins, and warns where vCPUs, memory and devices are apart.
void advise_on_distance(const Inputs& inputs, Plan& plan);

} // namespace plan
