#pragma once

#include "plan/model/pins.hpp"
#include "prealloc/host.hpp"
#include "qemu/vcpus.hpp"

namespace plan {

/// The planner calls this with a prediction, and the pinner with QEMU's answer.
/// `taken` CPUs are dedicated to other guests, and `own` ones to vCPUs that are not asking.
[[nodiscard]] Pins choose_pins(const PinRules& rules, const std::vector<PinRequest>& requests,
                               const prealloc::Host& host, const IdSet& taken,
                               const IdSet& own = {});

/// The mask for the main loop or an I/O thread that now has `mask`.
[[nodiscard]] IdSet helper_mask(const Pins& pins, const IdSet& mask, const prealloc::Host& host,
                                const IdSet& taken);

/// The requests of vCPUs that still have the inherited mask.
[[nodiscard]] std::vector<PinRequest> untouched_requests(const PinRules& rules,
                                                         const std::vector<qemu::Vcpu>& vcpus);

} // namespace plan
