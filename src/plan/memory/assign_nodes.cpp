#include "plan/memory/node_choice.hpp"
#include "plan/memory/steps.hpp"
#include "plan/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Policy;

/// One guest node: its backends that name no host node, and what they and its vCPUs need.
struct Cell {
    std::vector<BackendPlan*> backends;
    Demand demand;
    IdSet device_nodes; ///< of the host devices that sit under this guest node
};

std::pair<Resource, std::uint64_t> need_of(const BackendPlan& item) {
    if (item.page_size == 0) {
        return {ordinary_bytes, item.backend.size};
    }
    return {hugepages_of(item.page_size), item.pages() - item.present_pages};
}

bool names_nodes(const BackendPlan& item) {
    return item.backend.policy.mode != Policy::none;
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

void bind(BackendPlan& item, const IdSet& nodes) {
    item.binding = {Policy::bind, nodes};
    item.nodes_assigned = true;
}

/// Groups the unbound guest RAM. A DIMM whose guest node is bound already simply follows it.
std::vector<Cell> gather_cells(const Inputs& inputs, Plan& plan) {
    std::map<int, IdSet> bound;
    for (const BackendPlan& item : plan.backends) {
        if (item.backend.use == qemu::Backend::Use::boot_ram && names_nodes(item)) {
            bound[item.backend.guest_node] = item.backend.policy.nodes;
        }
    }
    std::map<int, Cell> by_node;
    for (BackendPlan& item : plan.backends) {
        const int node = item.backend.guest_node;
        if (!item.backend.is_guest_ram() || names_nodes(item)) {
            continue;
        }
        if (!bound.contains(node) || !inputs.settings.host_nodes.empty()) {
            by_node[node].backends.push_back(&item);
            by_node[node].demand[need_of(item).first] += need_of(item).second;
        } else if (inputs.settings.auto_nodes) {
            bind(item, bound[node]);
        } else {
            item.favoured_nodes = bound[node];
        }
    }
    for (const qemu::Vcpu& vcpu : inputs.guest.processors.at_start) {
        const auto cell = by_node.find(inputs.guest.has_node_backends ? vcpu.guest_node : 0);
        if (cell != by_node.end()) {
            ++cell->second.demand[cpu_count];
        }
    }
    std::vector<Cell> cells;
    cells.reserve(by_node.size());
    for (auto& [node, cell] : by_node) {
        cell.device_nodes = inputs.facts.device_nodes_under(node);
        cells.push_back(std::move(cell));
    }
    return cells;
}

/// The demands, with no more than `cpu_limit` CPUs in all.
std::vector<Demand> demands_of(const std::vector<Cell>& cells, std::uint64_t cpu_limit) {
    std::vector<Demand> demands;
    std::uint64_t cpus = 0;
    for (const Cell& cell : cells) {
        demands.push_back(cell.demand);
        cpus += demands.back()[cpu_count];
    }
    for (Demand& demand : demands) {
        demand[cpu_count] =
            cpus > cpu_limit ? demand[cpu_count] * cpu_limit / cpus : demand[cpu_count];
    }
    return demands;
}

/// False if one node would give a guest node its pages and another its CPUs.
bool is_balanced(const std::vector<IdSet>& homes, const Supply& supply) {
    return std::all_of(homes.begin(), homes.end(), [&](const IdSet& home) {
        return home.size() == 1 || std::all_of(supply.begin(), supply.end(), [&](const auto& kind) {
                   return prealloc::nodes_of(kind.second).includes(home);
               });
    });
}

/// Guest nodes with a device choose first, each next to its own; the others then choose together.
std::optional<std::vector<IdSet>> choose_homes(const prealloc::Host& host, const IdSet& candidates,
                                               const IdSet& favoured,
                                               const std::vector<Cell>& cells,
                                               const std::vector<Demand>& demands,
                                               const Supply& supply) {
    std::vector<IdSet> homes(cells.size());
    std::vector<Demand> others;
    Supply left = supply;
    for (std::size_t index = 0; index < cells.size(); ++index) {
        const auto home =
            cells[index].device_nodes.empty()
                ? std::nullopt
                : choose_nodes(host, candidates, cells[index].device_nodes, {demands[index]}, left);
        if (!home) {
            others.push_back(demands[index]);
            continue;
        }
        homes[index] = home->front();
        for (const auto& [kind, amount] : demands[index]) {
            take_from(left[kind], spread(amount, only(left[kind], homes[index])));
        }
    }
    if (others.empty()) {
        return homes;
    }
    const auto rest = choose_nodes(host, candidates, favoured, others, left);
    if (!rest) {
        return others.size() == demands.size()
                   ? std::nullopt
                   : choose_nodes(host, candidates, favoured, demands, supply);
    }
    auto next = rest->begin();
    for (IdSet& home : homes) {
        home = home.empty() ? *next++ : home;
    }
    return homes;
}

std::optional<std::vector<IdSet>> best_homes(const Inputs& inputs, const Plan& plan,
                                             const std::vector<Cell>& cells,
                                             const IdSet& candidates) {
    const prealloc::Host& host = inputs.facts.host;
    // If the operator has chosen the CPUs, the memory should follow them.
    const IdSet favoured = inputs.settings.pin == PinMode::list
                               ? host.nodes_with(IdSet(inputs.settings.pin_list))
                               : inputs.facts.favoured_nodes();
    const bool may_grow =
        inputs.settings.grow_pool ||
        std::any_of(inputs.facts.ledger.pools.begin(), inputs.facts.ledger.pools.end(),
                    [](const auto& pool) { return pool.second.overcommit > 0; });
    const Supply present = supply_of(inputs, plan, false);
    const auto cpus = prealloc::total_pages(only(present.at(cpu_count), candidates));
    const IdSet near = inputs.settings.pin == PinMode::list ? favoured & candidates : candidates;
    for (const bool mind_cpus : {true, false}) {
        const auto demands =
            demands_of(cells, mind_cpus && inputs.settings.pin != PinMode::list ? cpus : 0);
        const IdSet& nodes = mind_cpus ? near : candidates;
        auto homes = choose_homes(host, nodes, favoured, cells, demands, present);
        if (may_grow && (!homes || !is_balanced(*homes, present))) {
            auto grown =
                choose_homes(host, nodes, favoured, cells, demands, supply_of(inputs, plan, true));
            homes = grown ? std::move(grown) : std::move(homes);
        }
        if (homes) {
            return homes;
        }
    }
    return std::nullopt;
}

/// Guest nodes go round the list one to a host node, if that comes out even and fits.
std::vector<IdSet> listed_homes(const Inputs& inputs, const Plan& plan,
                                const std::vector<Cell>& cells) {
    const IdSet& listed = inputs.settings.host_nodes;
    Supply supply = supply_of(inputs, plan, inputs.settings.grow_pool);
    bool one_each = cells.size() % listed.size() == 0;
    std::vector<IdSet> homes;
    for (const Cell& cell : cells) {
        const int node = listed.ids()[homes.size() % listed.size()];
        for (const auto& [kind, amount] : cell.demand) {
            if (kind != cpu_count || inputs.settings.pin == PinMode::one_to_one) {
                one_each = one_each && supply[kind][node] >= amount;
                take_from(supply[kind], {{node, amount}});
            }
        }
        homes.push_back({node});
    }
    return one_each ? homes : std::vector<IdSet>(cells.size(), listed);
}

IdSet candidate_nodes(const prealloc::Host& host) {
    IdSet nodes;
    for (const int node : host.self.allowed_nodes) {
        const bool permitted =
            host.self.policy.mode != Policy::bind || host.self.policy.nodes.contains(node);
        if (permitted && node < qemu::host_node_limit) {
            nodes.insert(node);
        }
    }
    return nodes;
}

bool can_assign(const Inputs& inputs, Plan& plan) {
    const auto& backends = inputs.guest.backends;
    if (!inputs.guest.untouchable.empty()) {
        plan.warnings.push_back(
            notice("--host-nodes is not applied to {}", inputs.guest.untouchable));
        return false;
    }
    if (inputs.guest.devices.has_userspace_nvme) {
        plan.warnings.push_back(
            notice("--host-nodes is not applied: a userspace NVMe disk pins the RAM before QEMU "
                   "binds it, and QEMU would fail; put 'numactl --membind' in front instead"));
        return false;
    }
    if (!inputs.facts.restrictions.may_bind_memory) {
        plan.problems.push_back(
            notice("cannot use --host-nodes: this process may not call mbind, so QEMU could not "
                   "bind its memory; allow that in the seccomp filter (for a container, add "
                   "CAP_SYS_NICE), or drop the option"));
        return false;
    }
    if (!inputs.facts.features.modern_backends ||
        std::any_of(backends.begin(), backends.end(),
                    [](const auto& each) { return each.id.empty(); })) {
        plan.problems.push_back(
            notice("cannot use --host-nodes: the guest's RAM cannot be named on this QEMU or "
                   "machine type; give it a backend with host-nodes"));
        return false;
    }
    return true;
}

} // namespace

void assign_nodes(const Inputs& inputs, Plan& plan) {
    const Settings& settings = inputs.settings;
    if (settings.assigns_nodes() ? !can_assign(inputs, plan) : !settings.dedicates_cpus()) {
        return;
    }
    const std::vector<Cell> cells = gather_cells(inputs, plan);
    const prealloc::Host& host = inputs.facts.host;
    const IdSet candidates = candidate_nodes(host);
    if (cells.empty() || candidates.empty()) {
        return;
    }
    // A node without CPUs is the slowest memory there is, however much of it is free.
    const IdSet with_cpus = candidates & host.nodes_with(host.online_cpus);
    auto homes = settings.host_nodes.empty() ? best_homes(inputs, plan, cells, with_cpus)
                                             : listed_homes(inputs, plan, cells);
    if (!homes && settings.assigns_nodes() && with_cpus != candidates) {
        homes = best_homes(inputs, plan, cells, candidates);
    }

    for (std::size_t index = 0; index < cells.size(); ++index) {
        for (BackendPlan* item : cells[index].backends) {
            if (settings.assigns_nodes()) {
                // With no fit, naming every node lets the next step say what is short.
                bind(*item, homes ? (*homes)[index] : candidates);
            } else if (homes) {
                item->favoured_nodes = (*homes)[index];
            }
        }
    }
}

} // namespace plan
