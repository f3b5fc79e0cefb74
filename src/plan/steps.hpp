#pragma once

#include "plan/model/notice.hpp"
#include "plan/model/plan.hpp"

// The steps of `make_plan` that look at memory and CPUs together.
namespace plan {

/// Refuses settings that this host cannot meet, whatever the guest.
void check_settings(const Inputs& inputs, Plan& plan);
/// Warns of lines that QEMU accepts, but that do not do what they were written for.
void check_intent(const Inputs& inputs, Plan& plan);

void write_arguments(const Inputs& inputs, Plan& plan);

/// A notice if some of `nodes` are away from the CPUs that libvirt pins the vCPUs to.
[[nodiscard]] Notices away_from_vcpus(const prealloc::Host& host, const IdSet& nodes,
                                      const IdSet& cpus);
/// A notice for each passed-through device that is away from the memory, or from the vCPUs: on
/// `cpus`, or where the plan has them if that is empty.
[[nodiscard]] Notices away_from_devices(const Inputs& inputs, const Plan& plan, const IdSet& cpus);
/// Whichever of the two applies, with libvirt's vCPUs on `cpus`.
[[nodiscard]] Notices kept_apart(const Inputs& inputs, const Plan& plan, const IdSet& cpus);
/// Notes libvirt's pins. A forecast warns if vCPUs, memory and devices are apart.
void follow_libvirts_pins(const Inputs& inputs, Plan& plan);

} // namespace plan
