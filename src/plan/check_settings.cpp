#include "plan/memory/shortage.hpp"
#include "plan/steps.hpp"

namespace plan {

void check_settings(const Inputs& inputs, Plan& plan) {

    const Settings& settings = inputs.settings;
    const prealloc::Host& host = inputs.facts.host;

    const IdSet pinned(settings.pin_list);
    if (const IdSet barred = pinned - vcpu_reach(inputs); !barred.empty()) {
        plan.problems.push_back(notice(
            "cannot pin to {}: offline, absent or outside this process's cpuset; choose from {}",
            prealloc::name_ids("CPU", barred), vcpu_reach(inputs).to_string()));
    }
    if (const auto& domain = settings.domain) {
        std::set<IdSet> masks{domain->emulator_cpus, domain->vcpu_cpus};
        for (const auto& [index, cpus] : domain->vcpu_pins) {
            masks.insert(cpus);
        }
        for (const IdSet& cpus : masks) {
            if (!cpus.empty() && (cpus & host.online_cpus).empty()) {
                plan.problems.push_back(
                    notice("the domain is pinned to {}: offline or absent; choose from {}",
                           prealloc::name_ids("CPU", cpus), host.online_cpus.to_string()));
            }
        }
    }

    if (pinned.size() < settings.pin_list.size()) {
        plan.problems.push_back(
            notice("--pin names a CPU twice; give each vCPU a CPU of its own, or use --pin numa"));
    }
    // Under libvirt the cpuset is one domain's, and a list for all of them is cut down to it.
    const IdSet& may_fill = inputs.guest.run_by_libvirt ? host.online_cpus : host.self.allowed_cpus;
    if (const IdSet barred = settings.fill_cpus - may_fill; !barred.empty()) {
        plan.problems.push_back(notice("cannot fill from {}: offline, absent or outside this "
                                       "process's cpuset; give --fill-cpus some of {}",
                                       prealloc::name_ids("CPU", barred), may_fill.to_string()));
    }
    if (const IdSet barred = settings.host_nodes - host.self.allowed_nodes; !barred.empty()) {
        plan.problems.push_back(notice("cannot use --host-nodes {}: {}; choose from {}",
                                       settings.host_nodes.to_string(),
                                       why_unusable(host, barred.front()),
                                       prealloc::name_ids("node", host.self.allowed_nodes)));
    }
    if (settings.hugepages != 0 && !host.pools.contains(settings.hugepages)) {
        plan.problems.push_back(
            notice("cannot use --hugepages: {}", no_such_size(host, settings.hugepages)));
    }
}

} // namespace plan
