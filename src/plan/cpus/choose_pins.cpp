#include "plan/cpus/choose_pins.hpp"

#include "plan/cpus/dedicated.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace plan {
namespace {

using prealloc::Host;
using prealloc::name_ids;

/// The CPUs of `nodes`, or of the nearest nodes if they have none.
IdSet local_cpus(const Host& host, const IdSet& nodes) {
    IdSet cpus = host.cpus_served_by(nodes);
    const IdSet lenders = cpus.empty() ? host.nodes_with(host.online_cpus) : IdSet{};
    for (const int node : lenders.empty() ? IdSet{} : nodes) {
        const int nearest = host.distance(node, host.by_distance({node}, lenders).front());
        for (const int lender : lenders) {
            if (host.distance(node, lender) == nearest) {
                cpus |= host.cpus_of({lender});
            }
        }
    }
    return cpus;
}

/// vCPUs that choose from the same CPUs.
struct Group {
    IdSet home;
    IdSet local;
    IdSet open;
    IdSet candidates; ///< both local and open
    std::vector<qemu::Vcpu> vcpus;

    [[nodiscard]] IdSet indexes() const {
        IdSet ids;
        for (const auto& vcpu : vcpus) {
            ids.insert(vcpu.index);
        }
        return ids;
    }
};

const IdSet& open_cpus(const PinRules& rules, const PinRequest& request) {
    return request.mask == rules.inherited_mask ? rules.reach : request.mask;
}

/// Those with the least choice come first.
std::vector<Group> form_groups(const PinRules& rules, const std::vector<PinRequest>& requests,
                               const Host& host) {
    std::vector<Group> groups;
    std::map<std::pair<IdSet, IdSet>, std::size_t> known;
    for (const PinRequest& request : requests) {
        const IdSet& home = rules.home_of(request.vcpu.guest_node);
        const IdSet& open = open_cpus(rules, request);
        const auto [entry, is_new] = known.try_emplace({home, open}, groups.size());
        if (is_new) {
            const IdSet local = home.empty() ? host.online_cpus : local_cpus(host, home);
            groups.push_back({home, local, open, local & open, {}});
        }
        groups[entry->second].vcpus.push_back(request.vcpu);
    }
    std::stable_sort(groups.begin(), groups.end(), [](const Group& left, const Group& right) {
        return left.candidates.size() < right.candidates.size();
    });
    return groups;
}

void pin_to_nodes(const Group& group, const Host& host, const IdSet& taken, Pins& pins) {
    if (group.home.empty()) {
        return;
    }
    if (group.candidates.empty()) {
        for (const auto& vcpu : group.vcpus) {
            pins.away_from_memory[vcpu.index] = group.home;
        }
        return;
    }
    // The scheduler does not balance between isolated CPUs, so a range must not hold any.
    const IdSet balanced = group.candidates.avoiding(host.isolated_cpus);
    const IdSet cpus =
        (balanced - taken).size() >= group.vcpus.size() ? balanced - taken : balanced;
    if (cpus.size() < group.vcpus.size() && cpus != group.open) {
        pins.warnings.push_back(notice("{} vCPUs will share {}, next to their memory; bind it to "
                                       "more nodes, or use --pin none",
                                       group.vcpus.size(), prealloc::name_ids("CPU", cpus)));
    }
    for (const auto& vcpu : group.vcpus) {
        pins.vcpus[vcpu.index] = cpus;
    }
}

void pin_one_to_one(const Group& group, const Host& host, const IdSet& taken, const IdSet& reserved,
                    Pins& pins) {
    const IdSet open = group.candidates - reserved;
    const IdSet free = (open - taken) - pins.dedicated;
    if (free.size() < group.vcpus.size()) {
        const auto kept = group.candidates.size() - open.size();
        pins.problems.push_back(notice(
            "--pin one-to-one needs {} CPUs on {}, but {} are free: of {} there, {} are dedicated "
            "already{} and {} are outside the CPU mask; use fewer vCPUs, other nodes or --pin numa",
            group.vcpus.size(), group.home.empty() ? "this host" : name_ids("node", group.home),
            free.size(), group.local.size(), open.size() - free.size(),
            kept > 0 ? fmt::format(", {} are in --reserved-cpus", kept) : "",
            group.local.size() - group.candidates.size()));
        return;
    }
    // CPU 0 takes the most interrupts, unless the operator has said where the host's work goes.
    const IdSet last = reserved.empty() ? IdSet{0} : IdSet{};
    for (const auto& [index, cpu] :
         dedicate(group.vcpus, free, host, taken | reserved, pins.dedicated, last)) {
        pins.vcpus[index] = {cpu};
        pins.dedicated.insert(cpu);
    }
}

void pin_as_listed(const PinRules& rules, const Group& group, const IdSet& open, Pins& pins) {
    IdSet remote;
    for (const auto& vcpu : group.vcpus) {
        if (static_cast<std::size_t>(vcpu.index) >= rules.list.size()) {
            continue;
        }
        const int cpu = rules.list[vcpu.index];
        if (open.contains(cpu)) {
            pins.vcpus[vcpu.index] = {cpu};
            pins.dedicated.insert(cpu);
        }
        if (!group.local.contains(cpu)) {
            remote.insert(vcpu.index);
        }
    }
    if (!remote.empty()) {
        pins.warnings.push_back(notice("--pin puts {} away from the memory on {}",
                                       prealloc::name_ids("vCPU", remote),
                                       prealloc::name_ids("node", group.home)));
    }
}

} // namespace

Pins choose_pins(const PinRules& rules, const std::vector<PinRequest>& requests, const Host& host,
                 const IdSet& taken, const IdSet& own) {
    Pins pins;
    pins.dedicated = own;
    if (rules.mode == PinMode::none) {
        return pins;
    }
    bool roams = false;
    for (const Group& group : form_groups(rules, requests, host)) {
        if (rules.mode == PinMode::numa) {
            pin_to_nodes(group, host, taken, pins);
        } else if (rules.mode == PinMode::one_to_one) {
            pin_one_to_one(group, host, taken, rules.reserved, pins);
        } else {
            pin_as_listed(rules, group, group.open - taken, pins);
        }
        roams = roams || group.home.empty();
        pins.local_cpus |= group.home.empty() ? IdSet{} : group.local;
    }
    if (roams) {
        const bool anchored = !pins.dedicated.empty();
        pins.local_cpus =
            anchored ? pins.local_cpus | host.cpus_of(host.nodes_with(pins.dedicated)) : IdSet{};
    }
    return pins;
}

IdSet helper_mask(const Pins& pins, const IdSet& mask, const Host& host, const IdSet& taken) {
    const IdSet local = mask & pins.local_cpus;
    if (local.empty()) {
        return mask.avoiding(pins.dedicated);
    }
    return local.avoiding(taken - pins.dedicated)
        .avoiding(pins.dedicated)
        .avoiding(host.isolated_cpus);
}

std::vector<PinRequest> untouched_requests(const PinRules& rules,
                                           const std::vector<qemu::Vcpu>& vcpus) {
    std::vector<PinRequest> requests;
    requests.reserve(vcpus.size());
    for (const auto& vcpu : vcpus) {
        requests.push_back({vcpu, rules.inherited_mask});
    }
    return requests;
}

} // namespace plan
