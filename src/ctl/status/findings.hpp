#pragma once

#include "ctl/status/running_guest.hpp"
#include "prealloc/host.hpp"

namespace status {

/// Something that the operator should look at.
struct Finding {
    std::string kind; ///< a fixed word for programs, such as "remote-memory"
    prealloc::IdSet pids;
    std::string message;
};

/// Memory, vCPUs and devices that are apart, and CPUs that two vCPUs are pinned to.
[[nodiscard]] std::vector<Finding> find_misplacements(const prealloc::Host& host,
                                                      const std::vector<RunningGuest>& guests);

} // namespace status
