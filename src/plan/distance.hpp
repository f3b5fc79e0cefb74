#pragma once

#include "plan/memory/node_choice.hpp"
#include "plan/model/device_site.hpp"

namespace plan {

/// Where one guest node is. Its nodes and CPUs are empty if they may be anywhere.
struct Whereabouts {
    /// What keeps its memory where it is, and so what must be changed to move it.
    enum class Tie { none, backend, option, inherited, cpuset };

    int guest_node = 0;
    IdSet memory_nodes;
    IdSet cpus;
    IdSet vcpus = {};
    std::uint64_t ordinary_bytes = 0;
    Tie tie = Tie::none;
    std::string backend = {}; ///< that has the policy, for `Tie::backend`
};

/// At most one notice for each guest node, and one for the devices that are under none.
[[nodiscard]] Notices distance_notices(const prealloc::Host& host,
                                       const std::vector<DeviceSite>& devices,
                                       const std::vector<Whereabouts>& cells, bool is_a_domain);

} // namespace plan
