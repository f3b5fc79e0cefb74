// Free memory is an estimate: caches shrink, and swap or a neighbour's end may make room. So all of
// this is warnings, but for a binding of our own to nodes that could never hold the RAM.

#include "plan/node_choice.hpp"
#include "plan/steps.hpp"

#include <fmt/core.h>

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

/// All that the nodes have outside the pools.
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
    const PageCounts room = growth_room(host, 1);
    for (const IdSet& nodes : node_sets) {
        Load load;
        bool is_our_doing = false;
        for (const auto& [claimed, item] : claims) {
            if (nodes.includes(claimed)) {
                load.add(*item);
                is_our_doing = is_our_doing || (item->nodes_assigned && item->preallocates);
            }
        }
        if (const auto free = prealloc::total_pages(only(room, nodes)); free < load.bytes) {
            const auto capacity = ordinary_capacity(host, nodes);
            (is_our_doing && capacity < load.bytes ? plan.problems : plan.warnings)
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
        if (item.page_size == 0 && item.is_resident && path != inputs.facts.paths.end() &&
            path->second.tmpfs_bytes) {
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
    if (limit && *limit < bytes &&
        (guest.pins_for_dma || guest.locks_memory || guest.locks_on_fault)) {
        plan.warnings.push_back(
            {Kind::lock_limit_short,
             {guest.pins_for_dma ? "VFIO" : "mem-lock", Bytes{bytes}, Bytes{*limit}}});
    }
}

} // namespace

void check_residency(const Inputs& inputs, Plan& plan) {
    if (inputs.facts.is_running) {
        return;
    }
    for (const auto check : {check_nodes, check_cgroups, check_tmpfs, check_lock_limit}) {
        check(inputs, plan);
    }
}

} // namespace plan
