#pragma once

#include "ctl/status/findings.hpp"

#include <chrono>

namespace status {

/// Watches the host's threads for `time`, and sets each vCPU's steal: the share of that time that
/// its thread waited on a run queue, which is what KVM reports to the guest. Returns a finding for
/// each CPU on which vCPUs waited much, with who else ran there.
[[nodiscard]] std::vector<Finding> measure_steal(const prealloc::Sysroot& root,
                                                 const prealloc::Host& host,
                                                 std::vector<RunningGuest>& guests,
                                                 std::chrono::milliseconds time);

} // namespace status
