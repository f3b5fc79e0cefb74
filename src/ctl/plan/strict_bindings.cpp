#include "ctl/plan/strict_bindings.hpp"

#include <algorithm>

namespace ctl {

using prealloc::IdSet;

std::vector<StrictBinding> strict_bindings_of(const std::string& guest, const plan::Plan& plan,
                                              const prealloc::Host& host,
                                              const plan::Settings& settings) {
    std::vector<StrictBinding> bindings;
    for (const plan::BackendPlan& item : plan.backends) {
        const IdSet& cpuset = host.self.allowed_nodes;
        // `--host-nodes auto` chooses afresh at each start, and avoids nodes that are taken.
        const bool is_chosen = item.nodes_assigned && settings.auto_nodes;
        const IdSet nodes = item.binding.mode == prealloc::Policy::bind && !is_chosen
                                ? item.binding.nodes & cpuset
                                : cpuset;
        if (item.page_size == 0 && item.is_host_ram && item.backend.is_guest_ram() &&
            !nodes.empty() && !nodes.includes(host.memory_nodes())) {
            bindings.push_back({guest, nodes, item.backend.size});
        }
    }
    return bindings;
}

prealloc::PageCounts bound_bytes_by_node(const std::vector<StrictBinding>& bindings) {
    prealloc::PageCounts bytes;
    for (const StrictBinding& binding : bindings) {
        plan::add_to(bytes, plan::interleaved_counts(binding.bytes, binding.nodes));
    }
    return bytes;
}

std::map<IdSet, OverboundNodes> find_overbound_nodes(const std::vector<StrictBinding>& bindings,
                                                     const prealloc::PageCounts& capacity_bytes) {
    std::set<IdSet> node_sets;
    for (const StrictBinding& binding : bindings) {
        node_sets.insert(binding.nodes);
    }
    // Sets that overlap can each have room for their own guests, and still lack it together.
    for (IdSet joined : std::set(node_sets)) {
        for (const StrictBinding& binding : bindings) {
            joined |= (binding.nodes & joined).empty() ? IdSet{} : binding.nodes;
        }
        node_sets.insert(joined);
    }
    std::map<IdSet, OverboundNodes> found;
    for (const IdSet& nodes : node_sets) {
        OverboundNodes load{{}, 0, prealloc::total_pages(plan::only(capacity_bytes, nodes))};
        for (const StrictBinding& binding : bindings) {
            if (!nodes.includes(binding.nodes)) {
                continue;
            }
            load.bound_bytes += binding.bytes;
            if (load.guests.empty() || load.guests.back() != binding.guest) {
                load.guests.push_back(binding.guest);
            }
        }
        if (load.bound_bytes > load.capacity_bytes) {
            found[nodes] = std::move(load);
        }
    }
    return found;
}

} // namespace ctl
