#include "plan/devices.hpp"

#include "plan/memory/allocation.hpp"
#include "plan/steps.hpp"
#include "prealloc/system/text.hpp"

#include <filesystem>

#include <fmt/format.h>

namespace plan {
namespace {

/// Of the guest node that the device sits under, if there is one.
Whereabouts whereabouts_of(const Inputs& inputs, const Plan& plan, std::optional<int> guest_node) {
    const prealloc::Host& host = inputs.facts.host;
    const auto counts = [&](int node) {
        return !guest_node || !inputs.guest.has_node_backends || node == *guest_node;
    };
    Whereabouts guest;
    for (const BackendPlan& item : plan.backends) {
        guest.ordinary_bytes +=
            item.backend.is_guest_ram() && item.page_size == 0 ? item.backend.size : 0;
        if (item.backend.is_guest_ram() && counts(item.backend.guest_node)) {
            const IdSet planned = prealloc::nodes_of(item.planned_pages(plan.base_page_size));
            guest.memory_nodes |= planned.empty() ? usable_nodes(item.binding, host) : planned;
        }
    }
    const IdSet& unpinned = inputs.guest.run_by_libvirt ? host.online_cpus : host.self.cpu_mask;
    for (const qemu::Vcpu& vcpu : inputs.guest.processors.at_start) {
        const auto& pins =
            plan.pins.vcpus.contains(vcpu.index) ? plan.pins.vcpus : plan.libvirts_pins;
        if (counts(vcpu.guest_node)) {
            guest.cpus |= pins.contains(vcpu.index) ? pins.at(vcpu.index) : unpinned;
        }
    }
    return guest;
}

} // namespace

std::optional<Notice> apart_from(const prealloc::Host& host, const DeviceSite& device,
                                 const std::vector<DeviceSite>& all, const Whereabouts& guest,
                                 bool is_a_domain) {
    const auto misses = [&](const IdSet& used, const IdSet& usable) {
        return !used.empty() && !(device.nodes & usable).empty() && (device.nodes & used).empty();
    };
    std::vector<std::string> findings;
    if (misses(guest.memory_nodes, host.memory_nodes())) {
        findings.push_back("the guest's memory is on " +
                           prealloc::name_ids("node", guest.memory_nodes));
    }
    if (const IdSet nodes = host.nodes_with(guest.cpus);
        misses(nodes, host.nodes_with(host.online_cpus))) {
        findings.push_back("the guest's vCPUs run on " + prealloc::name_ids("node", nodes));
    }
    if (findings.empty()) {
        return std::nullopt;
    }
    IdSet home;
    for (const DeviceSite& other : all) {
        home |= other.guest_node == device.guest_node ? other.nodes & host.node_ids() : IdSet{};
    }
    const Room room(host);
    for (const int node : host.by_distance(home, host.memory_nodes())) {
        if (room.when_idle(home) < guest.ordinary_bytes) {
            home.insert(node);
        }
    }
    Notice apart =
        notice("device {} is on {}, but {}", device.name, prealloc::name_ids("node", device.nodes),
               prealloc::join(findings, " and "));
    const std::string nodes = home.to_string();
    const std::string cpus = host.cpus_of(home).to_string();
    apart.addition =
        is_a_domain ? fmt::format("; give the domain <numatune><memory nodeset='{}'/></numatune> "
                                  "and <vcpu cpuset='{}'>, and keep any <vcpupin> within those",
                                  nodes, cpus)
                    : fmt::format("; bind the memory with --host-nodes {0} or "
                                  "host-nodes={0},policy=bind, and let --pin numa have CPUs {1}",
                                  nodes, cpus);
    return apart;
}

Notices away_from_devices(const Inputs& inputs, const Plan& plan, const IdSet& cpus) {
    Notices notices;
    for (const DeviceSite& device : inputs.facts.devices) {
        Whereabouts guest = whereabouts_of(inputs, plan, device.guest_node);
        guest.cpus = cpus.empty() ? guest.cpus : cpus;
        if (auto notice = apart_from(inputs.facts.host, device, inputs.facts.devices, guest,
                                     inputs.guest.run_by_libvirt)) {
            notices.push_back(std::move(*notice));
        }
    }
    return notices;
}

} // namespace plan
