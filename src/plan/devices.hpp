#pragma once

#include "plan/notice.hpp"
#include "prealloc/host.hpp"
#include "qemu/devices.hpp"

namespace plan {

/// A passed-through device, and where it is.
struct DeviceSite {
    std::string name;
    prealloc::IdSet nodes; ///< of the host; empty if the firmware does not say
    std::optional<int> guest_node = {};

    /// "device 0000:81:00.0 is on node 1".
    [[nodiscard]] std::string text() const;
};

[[nodiscard]] std::vector<DeviceSite> sites_of(const prealloc::Sysroot& root,
                                               const qemu::Devices& devices);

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
