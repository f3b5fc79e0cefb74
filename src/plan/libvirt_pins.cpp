// A forecast knows a domain's <vcpupin>. A start learns of it only when the guest first runs.
#include "plan/model/task_limits.hpp"
#include "plan/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

/// The nodes that we chose for RAM that nothing binds.
IdSet nodes_of_unbound_ram(const prealloc::Host& host, const Plan& plan) {
    IdSet nodes;
    if (host.self.policy.mode != prealloc::Policy::none ||
        !host.self.allowed_nodes.includes(host.memory_nodes())) {
        return nodes;
    }
    for (const BackendPlan& item : plan.backends) {
        if (item.backend.is_guest_ram() && item.backend.policy.mode == prealloc::Policy::none) {
            nodes |= prealloc::nodes_of(item.planned_pages(plan.base_page_size));
        }
    }
    return nodes;
}

} // namespace

Notices away_from_vcpus(const prealloc::Host& host, const IdSet& nodes, const IdSet& cpus) {
    const IdSet home = host.nodes_with(cpus) & host.memory_nodes();
    const IdSet remote = (nodes - home) & host.nodes_with(host.online_cpus);
    if (home.empty() || remote.empty()) {
        return {};
    }
    return {notice("its memory goes to {}, but its vCPUs are pinned to {}; give the domain "
                   "<numatune><memory nodeset='{}'/></numatune>",
                   prealloc::name_ids("node", remote), prealloc::name_ids("node", home),
                   home.to_string())};
}

Notices kept_apart(const Inputs& inputs, const Plan& plan, const IdSet& cpus) {
    const prealloc::Host& host = inputs.facts.host;
    // A device cannot move, so its remedy goes before one that follows the vCPUs.
    const Notices apart =
        away_from_devices(inputs, plan, inputs.settings.is_forecast ? IdSet{} : cpus);
    return apart.empty() ? away_from_vcpus(host, nodes_of_unbound_ram(host, plan), cpus) : apart;
}

void follow_libvirts_pins(const Inputs& inputs, Plan& plan) {
    const prealloc::Host& host = inputs.facts.host;
    const IdSet nodes = nodes_of_unbound_ram(host, plan);
    plan.checks_libvirts_pins = inputs.guest.run_by_libvirt && host.memory_nodes().size() > 1 &&
                                !nodes.empty() && why_not_in_place(inputs).empty();
    if (!inputs.settings.is_forecast) {
        return;
    }
    IdSet cpus;
    for (const qemu::Vcpu& vcpu :
         inputs.settings.domain ? inputs.guest.processors.at_start : std::vector<qemu::Vcpu>{}) {
        const IdSet& pin = inputs.settings.domain->cpus_of_vcpu(vcpu.index);
        cpus |= pin.empty() ? host.online_cpus : pin;
        if (!pin.empty() && !plan.pins.vcpus.contains(vcpu.index)) {
            plan.libvirts_pins[vcpu.index] = pin;
        }
    }
    std::ranges::copy(kept_apart(inputs, plan, cpus), std::back_inserter(plan.warnings));
}

} // namespace plan
