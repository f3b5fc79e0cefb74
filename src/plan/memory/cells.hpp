#pragma once

#include "plan/memory/node_choice.hpp"
#include "plan/model/plan.hpp"

namespace plan {

/// One guest node: its backends that name no host node, and what they and its vCPUs need.
struct Cell {
    int guest_node = 0;
    std::vector<BackendPlan*> backends;
    Demand demand;
    IdSet pinned_cpus;  ///< of its vCPUs, by <vcpupin> or a list for `--pin`
    IdSet device_nodes; ///< of the devices under it that memory should be near
};

/// By guest node. One whose boot RAM names host nodes is left out, unless `--host-nodes` has a
/// list.
[[nodiscard]] std::vector<Cell> gather_cells(const Inputs& inputs, Plan& plan);

/// What the nodes have for them, after the backends that name nodes.
[[nodiscard]] Supply supply_of(const Inputs& inputs, const Plan& plan, bool with_growth);

/// The devices under a guest node. A guest that has only one has them all under it.
[[nodiscard]] std::vector<DeviceSite> devices_under(const std::vector<DeviceSite>& devices,
                                                    std::optional<int> guest_node,
                                                    bool is_the_only_one);

/// The `host-nodes` of a guest node's boot RAM.
[[nodiscard]] IdSet nodes_named_for(const qemu::Guest& guest, int guest_node);

} // namespace plan
