// Advice for a guest whose memory, vCPUs and devices are on different nodes. Each piece names the
// one setting that keeps them apart.
#include "plan/distance.hpp"

#include "plan/memory/allocation.hpp"
#include "plan/memory/cells.hpp"
#include "plan/steps.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace plan {
namespace {

using prealloc::name_ids;
using Tie = Whereabouts::Tie;

class Adviser {
public:
    Adviser(const prealloc::Host& host, const std::vector<Whereabouts>& cells, bool is_a_domain)
        : host_(host), cells_(cells), is_a_domain_(is_a_domain) {}

    [[nodiscard]] std::optional<Notice> for_devices(const Whereabouts& cell,
                                                    const std::vector<DeviceSite>& devices) const {
        const auto far = std::ranges::find_if(
            devices, [&](const DeviceSite& each) { return !is_near(cell, each); });
        if (far == devices.end()) {
            return std::nullopt;
        }
        const IdSet home = home_for(cell, device_nodes(devices));
        const bool moves_memory = misses_memory(cell, far->nodes);
        const bool moves_vcpus = misses_vcpus(cell, far->nodes);
        std::vector<std::string> findings;
        std::vector<std::string> remedies;
        if (moves_memory) {
            findings.push_back(fmt::format("{} memory is on {}", owner(cell),
                                           name_ids("node", cell.memory_nodes)));
        }
        if (moves_vcpus) {
            findings.push_back(fmt::format("{} vCPUs run on {}", owner(cell),
                                           name_ids("node", host_.nodes_with(cell.cpus))));
        }
        const auto other = std::ranges::find_if(cells_, [&](const Whereabouts& each) {
            return each.memory_nodes.includes(far->nodes) && is_near(each, *far);
        });
        // Unbound memory follows the vCPUs, and in a guest of ours they follow bound memory.
        if (other != cells_.end()) {
            remedies.push_back(expander_remedy(other->guest_node));
        } else {
            const bool binds = moves_memory && (cell.tie != Tie::none || !moves_vcpus);
            if (binds) {
                remedies.push_back(memory_remedy(cell, home));
            }
            if (moves_vcpus) {
                remedies.push_back(vcpu_remedy(cell, home));
            }
        }
        return notice(Kind::device_apart, "{}, but {}; {}", far->text(),
                      prealloc::join(findings, " and "), prealloc::join(remedies, ", and "));
    }

    /// For one that is under no guest node, it is enough that some guest node is near.
    [[nodiscard]] std::optional<Notice>
    for_loose_devices(const std::vector<DeviceSite>& devices) const {
        for (const DeviceSite& device : devices) {
            if (std::ranges::none_of(
                    cells_, [&](const Whereabouts& cell) { return is_near(cell, device); })) {
                return for_devices(cells_.back(), {device});
            }
        }
        return std::nullopt;
    }

    [[nodiscard]] std::optional<Notice> for_pins(const Whereabouts& cell) const {
        const IdSet nodes = host_.nodes_with(cell.cpus);
        const IdSet near = host_.cpus_served_by(cell.memory_nodes);
        if (!is_a_domain_ || cell.tie == Tie::none || cell.cpus.empty() || near.empty() ||
            !(near & cell.cpus).empty()) {
            return std::nullopt;
        }
        return notice(Kind::vcpus_apart, "{} memory is on {}, but its vCPUs are pinned to {}; {}",
                      owner(cell), name_ids("node", cell.memory_nodes), name_ids("node", nodes),
                      vcpu_remedy(cell, cell.memory_nodes));
    }

private:
    [[nodiscard]] bool misses_memory(const Whereabouts& cell, const IdSet& nodes) const {
        return !cell.memory_nodes.empty() && !(nodes & host_.memory_nodes()).empty() &&
               (nodes & cell.memory_nodes).empty();
    }
    [[nodiscard]] bool misses_vcpus(const Whereabouts& cell, const IdSet& nodes) const {
        const IdSet cpus = host_.cpus_of(nodes);
        return !cell.cpus.empty() && !cpus.empty() && (cpus & cell.cpus).empty();
    }
    [[nodiscard]] bool is_near(const Whereabouts& cell, const DeviceSite& device) const {
        return !misses_memory(cell, device.nodes) && !misses_vcpus(cell, device.nodes);
    }

    /// The devices' nodes, and the nearest others if theirs could not hold it.
    [[nodiscard]] IdSet home_for(const Whereabouts& cell, const IdSet& devices) const {
        const Room room(host_);
        IdSet home = devices & host_.node_ids();
        for (const int node : host_.by_distance(home, host_.memory_nodes())) {
            if (room.when_idle(home) < cell.ordinary_bytes) {
                home.insert(node);
            }
        }
        return home;
    }

    [[nodiscard]] std::string owner(const Whereabouts& cell) const {
        return cells_.size() == 1 ? "the guest's" : fmt::format("guest node {}'s", cell.guest_node);
    }

    [[nodiscard]] std::string expander_remedy(int guest_node) const {
        return fmt::format("put the device behind an expander bus with {}",
                           is_a_domain_ ? fmt::format("<node>{}</node>", guest_node)
                                        : fmt::format("numa_node={}", guest_node));
    }

    [[nodiscard]] std::string memory_remedy(const Whereabouts& cell, const IdSet& home) const {
        const std::string nodes = home.to_string();
        if (cell.tie == Tie::option && cells_.size() == 1) {
            return is_a_domain_ ? fmt::format("set host-nodes = \"{}\" in the configuration", nodes)
                                : "use --host-nodes " + nodes;
        }
        if (is_a_domain_) {
            return cells_.size() == 1
                       ? fmt::format("give the domain <numatune><memory nodeset='{}'/></numatune>",
                                     nodes)
                       : fmt::format(
                             "give <numatune> a <memnode cellid='{}' mode='strict' nodeset='{}'/>",
                             cell.guest_node, nodes);
        }
        if (host_.self.allowed_nodes.includes(home & host_.memory_nodes())) {
            return policy_remedy(cell, home);
        }
        // No policy reaches outside the cpuset.
        const std::string cpuset = "add " + name_ids("node", home) + " to its cgroup's cpuset.mems";
        return cell.tie == Tie::cpuset ? cpuset : cpuset + ", and " + policy_remedy(cell, home);
    }

    [[nodiscard]] static std::string policy_remedy(const Whereabouts& cell, const IdSet& home) {
        const std::string nodes = home.to_string();
        if (cell.tie == Tie::inherited) {
            return "start it under numactl --membind " + nodes;
        }
        return cell.backend.empty()
                   ? "use --host-nodes " + nodes
                   : fmt::format("give backend {} host-nodes={},policy=bind", cell.backend,
                                 prealloc::join(spelled_for_qemu(home), ",host-nodes="));
    }

    /// QEMU takes one range in each `host-nodes`.
    [[nodiscard]] static std::vector<std::string> spelled_for_qemu(const IdSet& nodes) {
        const std::string list = nodes.to_string();
        const auto ranges = prealloc::split(list, ",");
        return {ranges.begin(), ranges.end()};
    }

    [[nodiscard]] std::string vcpu_remedy(const Whereabouts& cell, const IdSet& home) const {
        const std::string cpus = host_.cpus_of(home).to_string();
        if (!is_a_domain_) {
            return fmt::format("let {} run on CPUs {}",
                               cell.vcpus.empty() ? "its vCPUs" : name_ids("vCPU", cell.vcpus),
                               cpus);
        }
        return fmt::format("give {} a <vcpupin> within cpuset='{}'",
                           cells_.size() == 1 ? "each vCPU" : name_ids("vCPU", cell.vcpus), cpus);
    }

    const prealloc::Host& host_;
    const std::vector<Whereabouts>& cells_;
    bool is_a_domain_;
};

Tie tie_of(const prealloc::Host& host, const BackendPlan& item) {
    if (item.nodes_assigned) {
        return Tie::option;
    }
    if (item.backend.policy.mode != prealloc::Policy::none) {
        return Tie::backend;
    }
    if (item.binding.mode != prealloc::Policy::none) {
        return Tie::inherited;
    }
    return host.self.allowed_nodes != host.memory_nodes() ? Tie::cpuset : Tie::none;
}

std::vector<Whereabouts> whereabouts_of(const Inputs& inputs, const Plan& plan) {
    const prealloc::Host& host = inputs.facts.host;
    std::map<int, Whereabouts> cells;
    for (const BackendPlan& item : plan.backends) {
        if (!item.backend.is_guest_ram() || !item.is_host_ram) {
            continue;
        }
        Whereabouts& cell = cells[item.backend.guest_node];
        const IdSet planned = prealloc::nodes_of(item.planned_pages(plan.base_page_size));
        cell.guest_node = item.backend.guest_node;
        cell.memory_nodes |= planned.empty() ? usable_nodes(item.binding, host) : planned;
        cell.ordinary_bytes += item.page_size == 0 ? item.backend.size : 0;
        if (item.backend.use == qemu::Backend::Use::boot_ram) {
            cell.tie = tie_of(host, item);
            cell.backend = item.backend.entry ? item.backend.id : "";
        }
    }
    const IdSet& unpinned = inputs.guest.run_by_libvirt ? host.online_cpus : host.self.cpu_mask;
    for (const qemu::Vcpu& vcpu : inputs.guest.processors.at_start) {
        const auto cell = cells.find(inputs.guest.has_node_backends ? vcpu.guest_node : 0);
        if (cell == cells.end()) {
            continue;
        }
        // Pins that only follow the memory move with it, so what counts is where they may go.
        const bool follows = inputs.settings.pin != PinMode::list && cell->second.tie != Tie::none;
        const IdSet& own = inputs.libvirts_pin(vcpu.index);
        const auto ours = plan.pins.vcpus.find(vcpu.index);
        const IdSet& open = own.empty() ? unpinned : own;
        cell->second.cpus |= ours != plan.pins.vcpus.end() && !follows ? ours->second : open;
        cell->second.vcpus.insert(vcpu.index);
    }
    std::vector<Whereabouts> listed;
    std::ranges::transform(cells, std::back_inserter(listed),
                           [](const auto& each) { return each.second; });
    return listed;
}

} // namespace

Notices distance_notices(const prealloc::Host& host, const std::vector<DeviceSite>& devices,
                         const std::vector<Whereabouts>& cells, bool is_a_domain) {
    const Adviser adviser(host, cells, is_a_domain);
    Notices notices;
    for (const Whereabouts& cell : cells) {
        // A device cannot move, so its remedy goes before one that follows the memory.
        auto found =
            adviser.for_devices(cell, devices_under(devices, cell.guest_node, cells.size() == 1));
        if (!found && &cell == &cells.back() && cells.size() > 1) {
            found = adviser.for_loose_devices(devices_under(devices, std::nullopt, false));
        }
        if (found = found ? found : adviser.for_pins(cell); found) {
            notices.push_back(std::move(*found));
        }
    }
    return notices;
}

void advise_on_distance(const Inputs& inputs, Plan& plan) {
    for (const qemu::Vcpu& vcpu : inputs.guest.processors.at_start) {
        if (const IdSet& pin = inputs.libvirts_pin(vcpu.index);
            !pin.empty() && !plan.pins.vcpus.contains(vcpu.index)) {
            plan.libvirts_pins[vcpu.index] = pin;
        }
    }
    if (inputs.facts.host.nodes.size() == 1 || inputs.facts.is_running) {
        return;
    }
    const Notices found =
        distance_notices(inputs.facts.host, inputs.facts.devices, whereabouts_of(inputs, plan),
                         inputs.guest.run_by_libvirt);
    if (!found.empty()) { // they say more
        std::erase_if(plan.warnings,
                      [](const Notice& each) { return each.kind == Kind::vcpus_apart; });
    }
    plan.warnings.insert(plan.warnings.end(), found.begin(), found.end());
}

} // namespace plan
