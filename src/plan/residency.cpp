// Free memory is an estimate: caches shrink, and swap or a neighbour's end may make room. So all of
// this is warnings, but where the nodes could never hold the RAM: by our binding, or a domain's.

#include "plan/node_choice.hpp"
#include "plan/steps.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace plan {
namespace {

using prealloc::left_after;

/// The ordinary backends that count against one limit.
struct Load {
    std::vector<const BackendPlan*> items;
    std::uint64_t bytes = 0;

    void add(const BackendPlan& item) {
        items.push_back(&item);
        bytes += item.backend.size;
    }

    [[nodiscard]] std::string subject() const {
        return "backend " + items.at(0)->backend.id +
               (items.size() > 1 ? fmt::format(" and {} more need", items.size() - 1) : " needs");
    }
};

void check_nodes(const Inputs& inputs, Plan& plan) {
    const prealloc::Host& host = inputs.facts.host;
    std::vector<std::pair<IdSet, const BackendPlan*>> claims;
    std::set<IdSet> node_sets;
    for (const BackendPlan& item : plan.backends) {
        const IdSet& allowed = host.self.allowed_nodes;
        const IdSet nodes =
            item.binding.mode == prealloc::Policy::bind ? item.binding.nodes & allowed : allowed;
        if (item.page_size == 0 && (item.is_resident || item.nodes_assigned) && !nodes.empty()) {
            claims.emplace_back(nodes, &item);
            node_sets.insert(nodes);
        }
    }
    PageCounts room = growth_room(host, 1);
    for (const auto& [pool, pages] : plan.growth) {
        take_from(room, {{pool.node, pages * pool.page_size}});
    }
    for (const IdSet& nodes : node_sets) {
        Load load;
        bool must_fit = false;
        for (const auto& [claimed, item] : claims) {
            if (nodes.includes(claimed)) {
                load.add(*item);
                must_fit = must_fit || (item->nodes_assigned && item->preallocates) ||
                           (item->is_resident && inputs.settings.domain);
            }
        }
        if (const auto free = prealloc::total_pages(only(room, nodes)); free < load.bytes) {
            const auto capacity = ordinary_capacity(host, nodes);
            (must_fit && capacity < load.bytes ? plan.problems : plan.warnings)
                .push_back({Kind::ordinary_memory_short,
                            {load.subject(), Bytes{load.bytes}, Named{"node", nodes}, Bytes{free},
                             Bytes{capacity}}});
        }
    }
}

void check_cgroups(const Inputs& inputs, Plan& plan) {
    Load load;
    for (const BackendPlan& item : plan.backends) {
        if (item.page_size == 0 && item.is_resident) {
            load.add(item);
        }
    }
    for (const auto& limit : inputs.facts.restrictions.memory_limits) {
        if (const auto free = left_after(limit.limit_bytes, limit.used_bytes); free < load.bytes) {
            plan.warnings.push_back({Kind::memory_limit_short,
                                     {load.subject(), Bytes{load.bytes}, Bytes{limit.limit_bytes},
                                      Bytes{free}, limit.file}});
        }
    }
}

void check_tmpfs(const Inputs& inputs, Plan& plan) {
    std::map<std::string, Load> loads;
    std::map<std::string, const prealloc::PathFacts*> roomiest;
    for (const BackendPlan& item : plan.backends) {
        const auto path = inputs.facts.paths.find(item.backend.mem_path);
        if (item.page_size == 0 && (item.is_resident || item.backend.is_guest_ram()) &&
            path != inputs.facts.paths.end() && path->second.tmpfs_bytes) {
            const prealloc::PathFacts& facts = path->second;
            auto& known = roomiest[facts.mount_point];
            known = known == nullptr || known->tmpfs_room < facts.tmpfs_room ? &facts : known;
            // A file that exists holds some of its room already.
            if (facts.kind != prealloc::PathFacts::Kind::file ||
                item.backend.size > facts.tmpfs_room) {
                loads[facts.mount_point].add(item);
            }
        }
    }
    for (const auto& [point, load] : loads) {
        if (const prealloc::PathFacts& path = *roomiest.at(point); path.tmpfs_room < load.bytes) {
            plan.warnings.push_back(
                {Kind::tmpfs_short,
                 {load.subject(), Bytes{load.bytes}, point, Bytes{*path.tmpfs_bytes},
                  Bytes{path.tmpfs_room},
                  prealloc::pages_for(*path.tmpfs_bytes + load.bytes - path.tmpfs_room,
                                      prealloc::MiB)}});
        }
    }
}

void check_lock_limit(const Inputs& inputs, Plan& plan) {
    const qemu::Guest& guest = inputs.guest;
    const auto limit = inputs.facts.restrictions.lockable_bytes;
    std::uint64_t bytes = 0;
    for (const BackendPlan& item : plan.backends) {
        bytes += item.backend.is_guest_ram() ? item.backend.size : 0;
    }
    // Behind a guest's IOMMU, each device locks all RAM for itself.
    const std::uint64_t devices =
        std::ranges::count(guest.devices.passed_through, false, &qemu::HostDevice::is_mediated);
    const bool is_repeated = guest.devices.has_iommu && devices > 1;
    bytes *= is_repeated ? devices : 1;
    const std::string cause = is_repeated
                                  ? fmt::format("VFIO, with {} devices behind a guest IOMMU "
                                                "that each lock all RAM,",
                                                devices)
                              : guest.pins_for_dma ? "VFIO"
                                                   : "mem-lock";
    if (limit && *limit < bytes &&
        (guest.pins_for_dma || guest.locks_memory || guest.locks_on_fault)) {
        plan.warnings.push_back({Kind::lock_limit_short, {cause, Bytes{bytes}, Bytes{*limit}}});
    }
}

/// Plain QEMU would start such a guest, where a fill would wake the out-of-memory killer.
void spare_the_host(const Inputs& inputs, Plan& plan) {
    const auto is_at_risk = [](const BackendPlan& item) {
        return item.is_optional && item.page_size == 0;
    };
    if (std::ranges::none_of(plan.backends, is_at_risk) ||
        fits_with_margin(inputs, plan, 65.0 / 64)) {
        return;
    }
    plan.warnings.push_back({Kind::not_filled_unasked});
    for (BackendPlan& item : plan.backends) {
        if (is_at_risk(item)) {
            item.action = Action::leave;
            item.method = Method::none;
            item.is_resident = item.preallocates = false;
            item.reason = "it does not fit, and no preallocation is asked for";
        }
    }
}

} // namespace

std::uint64_t ordinary_capacity(const prealloc::Host& host, const IdSet& nodes) {
    std::uint64_t bytes = 0;
    for (const int node : nodes) {
        bytes += host.nodes.at(node).total_bytes.value_or(qemu::backend_size_limit);
        for (const auto& [page_size, pool] : host.pools) {
            bytes = left_after(bytes, pool.on(node).total * page_size);
        }
    }
    return bytes;
}

bool fits_with_margin(const Inputs& inputs, const Plan& plan, double factor) {
    Plan larger;
    larger.backends = plan.backends;
    larger.growth = plan.growth;
    for (BackendPlan& item : larger.backends) {
        item.backend.size =
            static_cast<std::uint64_t>(static_cast<double>(item.backend.size) * factor);
    }
    Facts facts = inputs.facts;
    for (auto& [id, node] : facts.host.nodes) {
        node.spare_bytes = left_after(node.spare_bytes.value_or(qemu::backend_size_limit),
                                      count_on(facts.owed_bytes, id));
    }
    for (auto& limit : facts.restrictions.memory_limits) {
        limit.used_bytes += prealloc::total_pages(facts.owed_bytes) + prealloc::GiB / 4; // QEMU's
    }
    for (const auto check : {check_nodes, check_cgroups, check_tmpfs}) {
        check({inputs.guest, facts, inputs.settings}, larger);
    }
    return larger.warnings.empty() && larger.problems.empty();
}

void check_residency(const Inputs& inputs, Plan& plan) {
    if (inputs.facts.is_running) {
        return;
    }
    spare_the_host(inputs, plan);
    for (const auto check : {check_nodes, check_cgroups, check_tmpfs, check_lock_limit}) {
        check(inputs, plan);
    }
}

} // namespace plan
