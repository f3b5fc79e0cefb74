#include "plan/memory/cells.hpp"

#include <algorithm>

namespace plan {
namespace {

std::pair<Resource, std::uint64_t> need_of(const BackendPlan& item) {
    if (item.page_size == 0) {
        return {ordinary_bytes, item.is_host_ram ? item.backend.size : 0};
    }
    return {hugepages_of(item.page_size), item.pages() - item.present_pages};
}

IdSet pin_of(const Inputs& inputs, const qemu::Vcpu& vcpu) {
    const std::vector<int>& list = inputs.settings.pin_list;
    const auto index = static_cast<std::size_t>(vcpu.index);
    const IdSet& pin = inputs.libvirts_pin(vcpu.index);
    const bool is_listed = inputs.settings.pin == PinMode::list && index < list.size() &&
                           (pin.empty() || pin.contains(list[index]));
    return is_listed ? IdSet{list[index]} : pin;
}

} // namespace

std::vector<DeviceSite> devices_under(const std::vector<DeviceSite>& devices,
                                      std::optional<int> guest_node, bool is_the_only_one) {
    std::vector<DeviceSite> under = devices;
    std::erase_if(under, [&](const DeviceSite& each) {
        return !is_the_only_one && each.guest_node != guest_node;
    });
    return busiest(std::move(under));
}

std::vector<Cell> gather_cells(const Inputs& inputs, Plan& plan) {
    std::map<int, Cell> by_node;
    for (BackendPlan& item : plan.backends) {
        const int node = item.backend.guest_node;
        if (item.backend.is_guest_ram() && item.backend.policy.mode == prealloc::Policy::none &&
            (nodes_named_for(inputs.guest, node).empty() || !inputs.settings.host_nodes.empty())) {
            by_node[node].backends.push_back(&item);
            by_node[node].demand[need_of(item).first] += need_of(item).second;
        }
    }
    for (const qemu::Vcpu& vcpu : inputs.guest.processors.at_start) {
        const auto cell = by_node.find(inputs.guest.has_node_backends ? vcpu.guest_node : 0);
        if (cell != by_node.end()) {
            ++cell->second.demand[cpu_count];
            cell->second.pinned_cpus |= pin_of(inputs, vcpu);
        }
    }
    std::vector<Cell> cells;
    cells.reserve(by_node.size());
    for (auto& [node, cell] : by_node) {
        cell.guest_node = node;
        cell.device_nodes = device_nodes(
            devices_under(inputs.facts.devices, node, inputs.guest.nodes_with_ram().size() == 1));
        cells.push_back(std::move(cell));
    }
    return cells;
}

IdSet nodes_named_for(const qemu::Guest& guest, int guest_node) {
    for (const qemu::Backend& backend : guest.backends) {
        if (backend.use == qemu::Backend::Use::boot_ram && backend.guest_node == guest_node) {
            return backend.policy.nodes;
        }
    }
    return {};
}

Supply supply_of(const Inputs& inputs, const Plan& plan, bool with_growth) {
    const prealloc::Host& host = inputs.facts.host;
    const IdSet cpus =
        (vcpu_reach(inputs) - inputs.facts.claimed_cpus) -
        (inputs.settings.dedicates_cpus() ? inputs.settings.reserved_cpus : host.isolated_cpus);
    Supply supply;
    for (const auto& [id, node] : host.nodes) {
        supply[cpu_count][id] = (host.cpus_served_by({id}) & cpus).size();
    }
    Demand totals;
    for (const BackendPlan& item : plan.backends) {
        totals[need_of(item).first] += need_of(item).second;
    }
    for (const auto& [kind, total] : totals) {
        const auto pool = inputs.facts.ledger.pools.find(kind.page_size);
        supply[kind] = kind == ordinary_bytes ? inputs.facts.room.free_bytes : PageCounts{};
        take_from(supply[kind],
                  kind == ordinary_bytes ? inputs.facts.untouched_bytes : PageCounts{});
        for (const int id : pool != inputs.facts.ledger.pools.end() ? host.node_ids() : IdSet{}) {
            // Room to grow beyond the need must not outweigh pages that a pool holds already.
            const NodePages pages = pool->second.on(id);
            supply[kind][id] =
                pages.available() + (with_growth ? std::min(pages.growable, total) : 0);
        }
    }
    for (const BackendPlan& item : plan.backends) {
        const auto [kind, amount] = need_of(item);
        take_from(supply[kind], spread(amount, only(supply[kind], item.backend.policy.nodes)));
    }

    return supply;
}

} // namespace plan
