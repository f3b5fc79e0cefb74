#pragma once

#include "plan/memory/node_choice.hpp"
#include "plan/model/device_site.hpp"
#include "plan/model/notice.hpp"
#include "prealloc/host.hpp"
#include "qemu/devices.hpp"

namespace plan {

/// The nodes that a guest's memory is on, and the CPUs that its vCPUs may use. Empty if unknown.
struct Whereabouts {
    prealloc::IdSet memory_nodes;
    prealloc::IdSet cpus;
    std::uint64_t ordinary_bytes = 0; ///< of the whole guest
};

/// A notice if the guest has no memory, or no vCPU, on the node of `device`. Its remedy suits `all`
/// of the guest's devices, and names further nodes if theirs could not hold it.
[[nodiscard]] std::optional<Notice> apart_from(const prealloc::Host& host, const DeviceSite& device,
                                               const std::vector<DeviceSite>& all,
                                               const Whereabouts& guest, bool is_a_domain);

} // namespace plan
