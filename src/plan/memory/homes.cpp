// Where memory without a policy of its own belongs, guest node by guest node, for hugepages and
// ordinary RAM alike. An inherited policy comes first, as `BackendPlan::binding`. Then `bounds_of`
// asks the pins, the CPU mask and the devices, and `choose_nodes` settles what they leave open.
#include "plan/memory/cells.hpp"
#include "plan/memory/steps.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace plan {
namespace {

using prealloc::Policy;

IdSet candidate_nodes(const prealloc::Host& host, bool are_to_be_named) {
    IdSet nodes;
    for (const int node : host.self.allowed_nodes) {
        const bool permitted =
            host.self.policy.mode != Policy::bind || host.self.policy.nodes.contains(node);
        if (permitted && (!are_to_be_named || node < qemu::host_node_limit)) {
            nodes.insert(node);
        }
    }
    return nodes;
}

/// The candidates that those nodes' CPUs would take memory from.
IdSet nearest_memory(const prealloc::Host& host, const IdSet& nodes, const IdSet& candidates) {
    IdSet nearest;
    for (const int node : nodes& host.node_ids()) {
        nearest.insert(host.by_distance({node}, candidates).front());
    }
    return nearest;
}

/// What pins, the CPU mask and devices leave of the choice.
struct Bounds {
    IdSet nodes;
    bool is_fixed = false; ///< all of `nodes` are its home, and none is left to choose
};

Bounds bounds_of(const Inputs& inputs, const Cell& cell, const IdSet& candidates) {
    const prealloc::Host& host = inputs.facts.host;
    const IdSet devices = nearest_memory(host, cell.device_nodes, candidates);
    const bool is_pinned = !(cell.pinned_cpus & host.online_cpus).empty();
    if (!is_pinned && inputs.guest.run_by_libvirt && !devices.empty()) {
        return {devices, true}; // there the mask is only the emulator's
    }
    const IdSet near = nearest_memory(
        host, host.nodes_with(is_pinned ? cell.pinned_cpus : host.self.cpu_mask), candidates);
    if (!(near & devices).empty()) {
        return {near & devices, true};
    }
    return {near.empty() ? candidates : near, near.size() == 1};
}

/// The demands, with no more than `cpu_limit` CPUs in all.
std::vector<Demand> demands_of(const std::vector<Cell*>& cells, std::uint64_t cpu_limit) {
    std::vector<Demand> demands;
    std::uint64_t cpus = 0;
    for (const Cell* cell : cells) {
        demands.push_back(cell->demand);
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

/// Finds the homes of a guest's nodes, one group of equal bounds after another.
class HomeFinder {
public:
    HomeFinder(const Inputs& inputs, const Plan& plan, IdSet candidates)
        : inputs_(inputs), host_(inputs.facts.host), candidates_(std::move(candidates)),
          present_(supply_of(inputs, plan, false)) {
        const auto& pools = inputs.facts.ledger.pools;
        const bool may_grow =
            inputs.settings.grow_pool ||
            std::ranges::any_of(pools, [](const auto& pool) { return pool.second.overcommit > 0; });
        grown_ = may_grow ? supply_of(inputs, plan, true) : present_;
        for (const BackendPlan& item : plan.backends) {
            in_use_ |= item.backend.is_guest_ram() ? item.backend.policy.nodes & host_.node_ids()
                                                   : IdSet{};
        }
    }

    std::map<int, IdSet> find(std::vector<Cell>& cells) {
        // Those with the least choice go first.
        std::map<std::tuple<bool, std::size_t, IdSet>, std::vector<Cell*>> groups;
        for (Cell& cell : cells) {
            const auto [nodes, is_fixed] = bounds_of(inputs_, cell, candidates_);
            groups[{!is_fixed, nodes.size(), nodes}].push_back(&cell);
        }
        std::map<int, IdSet> homes;
        for (const auto& [key, group] : groups) {
            const auto& [is_open, size, nodes] = key;
            const auto chosen = is_open ? choose_within(nodes, group) : std::nullopt;
            for (std::size_t index = 0; index < group.size(); ++index) {
                const Cell& cell = *group[index];
                const IdSet home = chosen ? chosen->at(index) : widened(nodes, cell);
                for (BackendPlan* item : cell.backends) {
                    item->is_home_given = !is_open;
                }
                take_from(present_, cell.demand, home);
                take_from(grown_, cell.demand, home);
                in_use_ |= home;
                homes[cell.guest_node] = home;
            }
        }
        return homes;
    }

private:
    /// The nodes of devices that are under no guest node, or else of the guest's stock.
    [[nodiscard]] IdSet favoured() const {
        const IdSet devices =
            device_nodes(devices_under(inputs_.facts.devices, std::nullopt, false)) &
            host_.node_ids();
        return devices.empty() ? inputs_.facts.stock_nodes : devices;
    }

    [[nodiscard]] std::optional<std::vector<IdSet>>
    choose_within(const IdSet& nodes, const std::vector<Cell*>& cells) const {
        IdSet pinned;
        for (const Cell* cell : cells) {
            pinned |= cell->pinned_cpus;
        }
        std::array supplies{present_, grown_};
        for (const int node : pinned.empty() ? IdSet{} : nodes) {
            supplies[0][cpu_count][node] = supplies[1][cpu_count][node] =
                (host_.cpus_served_by({node}) & pinned).size();
        }
        const Choice choice{nodes, favoured(), in_use_};
        for (const auto cpus :
             {prealloc::total_pages(only(supplies[0][cpu_count], nodes)), std::uint64_t{0}}) {
            const auto demands = demands_of(cells, cpus);
            auto homes = choose_nodes(host_, choice, demands, supplies[0]);
            if (supplies[0] != supplies[1] && (!homes || !is_balanced(*homes, supplies[0]))) {
                auto with_growth = choose_nodes(host_, choice, demands, supplies[1]);
                homes = with_growth ? std::move(with_growth) : std::move(homes);
            }
            if (homes) {
                return homes;
            }
        }
        return std::nullopt;
    }

    /// A bound home, or one that supplies dedicated CPUs, cannot spill, so nodes are added until it
    /// fits. If nothing would do, naming every node lets the next step say what is short.
    [[nodiscard]] IdSet widened(const IdSet& home, const Cell& cell) const {
        const Settings& settings = inputs_.settings;
        if (!settings.assigns_nodes() && settings.pin != PinMode::one_to_one) {
            return home;
        }
        Demand demand = cell.demand;
        for (const bool minds_cpus : {cell.pinned_cpus.empty(), false}) {
            demand[cpu_count] = minds_cpus ? demand[cpu_count] : 0;
            if (const auto nodes = widen_to_fit(host_, home, candidates_, demand, grown_)) {
                // Unless it is bound, it spills to nodes without CPUs only when the others are
                // full.
                const IdSet with_cpus = *nodes & host_.nodes_with(host_.online_cpus);
                return settings.assigns_nodes() || with_cpus.empty() ? *nodes : with_cpus;
            }
        }
        return settings.assigns_nodes() ? candidates_ : home;
    }

    const Inputs& inputs_;
    const prealloc::Host& host_;
    IdSet candidates_;
    Supply present_;
    Supply grown_; ///< as if the pools had been grown, where they may be
    IdSet in_use_;
};

/// Assigns the listed nodes round-robin if that divides evenly and fits. Otherwise each guest node
/// gets the whole list.
std::map<int, IdSet> listed_homes(const Inputs& inputs, const Plan& plan,
                                  const std::vector<Cell>& cells) {
    const IdSet& listed = inputs.settings.host_nodes;
    Supply supply = supply_of(inputs, plan, inputs.settings.grow_pool);
    bool one_each = cells.size() % listed.size() == 0;
    std::map<int, IdSet> homes;
    for (const Cell& cell : cells) {
        const int node = listed.ids()[homes.size() % listed.size()];
        for (const auto& [kind, amount] : cell.demand) {
            if (kind != cpu_count || inputs.settings.pin == PinMode::one_to_one) {
                one_each = one_each && supply[kind][node] >= amount;
                take_from(supply[kind], {{node, amount}});
            }
        }
        homes[cell.guest_node] = {node};
    }
    for (auto& [guest_node, home] : homes) {
        home = one_each ? home : listed;
    }
    return homes;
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

void choose_homes(const Inputs& inputs, Plan& plan) {
    const Settings& settings = inputs.settings;
    const bool binds = settings.assigns_nodes() && can_assign(inputs, plan);
    const IdSet candidates = candidate_nodes(inputs.facts.host, binds);
    if (candidates.empty()) {
        return;
    }
    std::vector<Cell> cells = gather_cells(inputs, plan);
    const std::map<int, IdSet> homes = binds && !settings.host_nodes.empty()
                                           ? listed_homes(inputs, plan, cells)
                                           : HomeFinder(inputs, plan, candidates).find(cells);
    // A DIMM, and a device's backend, go with the rest of their guest node.
    for (BackendPlan& item : plan.backends) {
        const auto found = homes.find(item.backend.guest_node);
        if (item.backend.policy.mode != Policy::none) {
            continue;
        }
        item.home = found != homes.end()
                        ? found->second
                        : nodes_named_for(inputs.guest, item.backend.guest_node) & candidates;
        if (binds && item.backend.is_guest_ram()) {
            item.binding = {Policy::bind, item.home.empty() ? candidates : item.home};
            item.nodes_assigned = true;
        }
    }
}

} // namespace plan
