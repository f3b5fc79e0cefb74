#pragma once

#include "plan/cpus/choose_pins.hpp"

namespace plan {

/// A CPU out of `free` for each vCPU, by index. There must be enough. `foreign` CPUs belong to
/// other guests and `own` ones to this guest's other vCPUs. Among equal cores, one with a CPU in
/// `last` is chosen last.
[[nodiscard]] std::map<int, int> dedicate(const std::vector<qemu::Vcpu>& vcpus, const IdSet& free,
                                          const prealloc::Host& host, const IdSet& foreign,
                                          const IdSet& own, const IdSet& last);

} // namespace plan
