#include "plan/memory/ram_demand.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace plan {
namespace {

using prealloc::format_size;
using prealloc::left_after;
using prealloc::MiB;

/// The backends that count against one limit.
struct Load {
    std::vector<std::string> ids;
    std::uint64_t bytes = 0;

    void add(const std::string& id, std::uint64_t more) {
        if (more > 0) {
            ids.push_back(id);
            bytes += more;
        }
    }
    /// "backend m needs 8 GiB of ordinary memory".
    [[nodiscard]] std::string text() const {
        return fmt::format("backend {}{} {} of ordinary memory", ids.at(0),
                           ids.size() > 1 ? fmt::format(" and {} more need", ids.size() - 1)
                                          : " needs",
                           format_size(bytes));
    }
};

Load load_within(const RamDemand& demand, const IdSet& nodes) {
    Load load;
    for (const BackendDemand& backend : demand.backends) {
        load.add(backend.id, nodes.includes(backend.nodes) ? backend.bytes : 0);
    }
    return load;
}

Load load_on_tmpfs(const RamDemand& demand, const std::string& mount_point) {
    Load load;
    for (const BackendDemand& backend : demand.backends) {
        load.add(backend.id, backend.tmpfs == mount_point ? backend.tmpfs_bytes : 0);
    }
    return load;
}

/// Each set of nodes that a backend is bound to must hold all that cannot go elsewhere.
void check_nodes(const RamDemand& demand, const Room& room, std::vector<Shortfall>& found) {
    std::set<IdSet> node_sets;
    for (const BackendDemand& backend : demand.backends) {
        node_sets.insert(backend.nodes);
    }
    const auto earlier = found.size();
    const auto check = [&](const IdSet& nodes) {
        const Load load = load_within(demand, nodes);
        const auto needed = nodes == demand.allowed_nodes ? demand.total_bytes() : load.bytes;
        if (load.bytes == 0 || needed <= room.free_on(nodes)) {
            return;
        }
        const auto capacity = prealloc::total_pages(only(room.capacity_bytes, nodes));
        found.push_back({notice(Kind::ordinary_memory_short,
                                "{} on {}, but {} is free for it, of {}; give it more nodes, free "
                                "some memory, or make it smaller",
                                load.text(), prealloc::name_ids("node", nodes),
                                format_size(left_after(room.free_on(nodes), needed - load.bytes)),
                                format_size(capacity)),
                         capacity < load.bytes});
    };
    std::ranges::for_each(node_sets, check);
    if (found.size() == earlier && !node_sets.contains(demand.allowed_nodes)) {
        check(demand.allowed_nodes);
    }
}

void check_cgroups(const RamDemand& demand, const Room& room, std::vector<Shortfall>& found) {
    const Load load = load_within(demand, demand.allowed_nodes);
    for (const Room::Limit& limit : room.cgroups) {
        if (load.bytes > 0 && demand.total_bytes() > limit.free_bytes()) {
            // Rounded well up, since what the cgroup uses differs a little from start to start.
            constexpr auto step = 16 * MiB;
            const auto enough =
                (prealloc::pages_for(limit.used_bytes + demand.total_bytes(), step) + 1) * step;
            found.push_back(
                {notice(Kind::memory_limit_short,
                        "{}, and {} with its page tables and QEMU's own, but the cgroup's limit of "
                        "{} leaves {}; raise it to {} with 'echo {} > {}'",
                        load.text(), format_size(demand.total_bytes()),
                        format_size(limit.size_bytes), format_size(limit.free_bytes()),
                        format_size(enough), enough, prealloc::shell_word(limit.name))});
        }
    }
}

void check_tmpfs(const RamDemand& demand, const Room& room, std::vector<Shortfall>& found) {
    for (const auto& [point, limit] : room.tmpfs) {
        if (const Load load = load_on_tmpfs(demand, point); load.bytes > limit.free_bytes()) {
            found.push_back({notice(
                "{}, but the tmpfs {} has a size of {} and room for {}, and the guest dies when "
                "that is full; raise it with 'mount -o remount,size={}M' on it",
                load.text(), point, format_size(limit.size_bytes), format_size(limit.free_bytes()),
                prealloc::pages_for(limit.used_bytes + load.bytes, MiB))});
        }
    }
}

BackendDemand backend_demand(const Facts& facts, const BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    const IdSet& allowed = facts.host.self.allowed_nodes;
    const auto path = facts.paths.find(backend.file_system_path());
    const bool is_on_tmpfs = path != facts.paths.end() && path->second.is_on_tmpfs;
    const auto new_bytes = is_on_tmpfs
                               ? prealloc::missing_bytes(backend.size, path->second.file_size,
                                                         path->second.present_bytes)
                               : backend.size;
    BackendDemand demand{backend.id, new_bytes,
                         item.binding.mode == prealloc::Policy::bind ? item.binding.nodes & allowed
                                                                     : allowed,
                         is_on_tmpfs ? path->second.mount_point : "", is_on_tmpfs ? new_bytes : 0};
    // A write to a private mapping of a file in memory makes the file's page, and then a copy.
    if (!backend.share && (is_on_tmpfs || backend.type == qemu::Backend::Type::memfd)) {
        demand.bytes += backend.size;
    }
    const bool is_counted = (item.is_resident || item.nodes_assigned) && !demand.nodes.empty();
    demand.bytes = is_counted ? demand.bytes : 0;
    return demand;
}

} // namespace

std::uint64_t RamDemand::ram_bytes() const {
    return load_within(*this, allowed_nodes).bytes;
}

std::uint64_t RamDemand::total_bytes() const {
    return ram_bytes() + table_copies * page_table_bytes(ram_bytes()) + qemus_bytes;
}

RamDemand
RamDemand::scaled(const std::function<double(const BackendDemand&)>& fraction_left) const {
    RamDemand rest = *this;
    for (BackendDemand& backend : rest.backends) {
        const double fraction = fraction_left(backend);
        for (std::uint64_t* bytes : {&backend.bytes, &backend.tmpfs_bytes}) {
            *bytes = static_cast<std::uint64_t>(static_cast<double>(*bytes) * fraction);
        }
    }
    return rest;
}

RamDemand ram_demand_of(const Inputs& inputs, const Plan& plan) {
    const qemu::Guest& guest = inputs.guest;
    const auto per_vcpu = (guest.locks_memory ? 10 : 2) * MiB; // mem-lock takes in its whole stack
    RamDemand demand{{},
                     inputs.facts.host.self.allowed_nodes,
                     qemus_own_bytes + per_vcpu * left_after(guest.processors.at_start.size(), 1),
                     guest.pins_for_dma ? 2U : 1U};
    for (const BackendPlan& item : plan.backends) {
        if (item.page_size == 0 && item.is_host_ram &&
            (item.is_resident || item.backend.is_guest_ram())) {
            demand.backends.push_back(backend_demand(inputs.facts, item));
        }
    }
    return demand;
}

std::vector<Shortfall> shortfalls(const RamDemand& demand, const Room& room) {
    std::vector<Shortfall> found;
    for (const auto check : {check_nodes, check_cgroups, check_tmpfs}) {
        check(demand, room, found);
    }
    return found;
}

std::map<std::uint64_t, std::uint64_t> bytes_by_limit(const RamDemand& demand, const Room& room) {
    std::map<std::uint64_t, std::uint64_t> bytes;
    for (const Room::Limit& limit : room.cgroups) {
        bytes[limit.key] = demand.ram_bytes();
    }
    for (const auto& [point, limit] : room.tmpfs) {
        bytes[limit.key] = load_on_tmpfs(demand, point).bytes;
    }
    return bytes;
}

Room room_after_hugepages(const Facts& facts, const Plan& plan) {
    Room room = facts.room;
    for (const auto& [pool, pages] : plan.growth) {
        take_from(room.free_bytes, {{pool.node, pages * pool.page_size}});
    }
    for (Room::Limit& limit : room.cgroups) {
        const bool counts_hugepages = std::ranges::count(facts.ledger.cgroup_limits, limit.name,
                                                         &prealloc::HugetlbLimit::file) > 0;
        limit.used_bytes += counts_hugepages ? plan.qemu_demand().mapped_bytes : 0;
    }
    return room;
}

} // namespace plan
