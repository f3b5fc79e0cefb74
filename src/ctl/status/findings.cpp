#include "ctl/status/findings.hpp"

#include "plan/distance.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace status {
namespace {

using prealloc::IdSet;
using prealloc::name_ids;

/// Video memory and QEMU's own heap count as guest RAM here, and may lie anywhere.
constexpr std::uint64_t noise_fraction = 50;

IdSet cpus_of(const RunningGuest& guest) {
    IdSet cpus;
    for (const auto& vcpu : guest.vcpus) {
        cpus |= vcpu.cpus;
    }
    return cpus;
}

void find_remote_devices(const prealloc::Host& host, const RunningGuest& guest,
                         std::vector<Finding>& findings) {
    prealloc::PageCounts bytes;
    for (const int node : host.node_ids()) {
        bytes[node] = guest.bytes_on(node);
    }
    const auto noise = prealloc::total_pages(bytes) / noise_fraction;
    std::erase_if(bytes, [&](const auto& each) { return each.second <= noise; });
    plan::Whereabouts found{.memory_nodes = prealloc::nodes_of(bytes),
                            .cpus = cpus_of(guest),
                            .tie = plan::Whereabouts::Tie::backend};
    for (const auto& [pool, pages] : guest.pages.value_or(prealloc::PoolCounts{})) {
        found.ordinary_bytes += host.pools.contains(pool.page_size) ? 0 : pages * pool.page_size;
    }
    for (const plan::Notice& notice :
         plan::distance_notices(host, guest.devices, {found}, guest.is_libvirts)) {
        if (notice.kind == plan::Kind::device_apart) {
            findings.push_back(
                {"remote-device", {guest.pid}, guest.label() + ": " + notice.line()});
        }
    }
}

void find_remote_memory(const prealloc::Host& host, const RunningGuest& guest,
                        bool is_apart_from_device, std::vector<Finding>& findings) {
    const IdSet home = host.nodes_with(cpus_of(guest));
    std::uint64_t total = 0;
    std::uint64_t remote = 0;
    IdSet remote_nodes;
    for (const int node : home.empty() ? IdSet{} : host.node_ids()) {
        const auto bytes = guest.bytes_on(node);
        total += bytes;
        if (bytes > 0 && !home.contains(node)) {
            remote += bytes;
            remote_nodes.insert(node);
        }
    }
    if (remote > total / noise_fraction) {
        const std::string cure =
            is_apart_from_device ? "bring both to its device's node"
            : guest.is_libvirts
                ? fmt::format("give the domain <numatune><memory nodeset='{}'/></numatune>",
                              home.to_string())
                : fmt::format("bind its memory to {}, or let its vCPUs run on {} too",
                              name_ids("node", home), name_ids("node", remote_nodes));
        findings.push_back(
            {"remote-memory",
             {guest.pid},
             fmt::format("{} has {} of remote memory on {}, while its vCPUs run on {}; {}",
                         guest.label(), prealloc::format_size(remote),
                         name_ids("node", remote_nodes), name_ids("node", home), cure)});
    }
}

void find_fill_trouble(const RunningGuest& guest, std::vector<Finding>& findings) {
    const report::FillRecord& fill = *guest.background_fill;
    for (const auto& [pool, pages] : fill.spilled()) {
        findings.push_back(
            {"spilled",
             {guest.pid},
             fmt::format("{} got {} from node {} against its plan, as its own nodes ran out during "
                         "the background fill; "
                         "restart it once they have pages",
                         guest.label(), prealloc::format_size(pages * pool.page_size), pool.node)});
    }
    if (fill.state == "stopped" && fill.filled_bytes < fill.total_bytes) {
        findings.push_back(
            {"fill-stopped",
             {guest.pid},
             fmt::format("the background fill of {} stopped, as {}; the guest faults in the other "
                         "{} as it needs them",
                         guest.label(), fill.note,
                         prealloc::format_size(fill.total_bytes - fill.filled_bytes))});
    }
}

void find_double_pins(const std::vector<RunningGuest>& guests, std::vector<Finding>& findings) {
    struct Sharers {
        std::map<int, std::string> names; ///< by thread
        IdSet pids;
    };
    std::map<int, Sharers> by_cpu;
    for (const RunningGuest& guest : guests) {
        for (const auto& vcpu : guest.vcpus) {
            if (vcpu.cpus.size() == 1) {
                Sharers& sharers = by_cpu[vcpu.cpus.front()];
                sharers.names.try_emplace(vcpu.thread,
                                          fmt::format("vCPU {} of {}", vcpu.index, guest.label()));
                sharers.pids.insert(guest.pid);
            }
        }
    }
    for (const auto& [cpu, sharers] : by_cpu) {
        std::vector<std::string> names;
        for (const auto& [thread, name] : sharers.names) {
            names.push_back(name);
        }
        if (names.size() > 1) {
            findings.push_back(
                {"pinned-twice", sharers.pids,
                 fmt::format("CPU {} is pinned twice: to {}; give each its own, with "
                             "--pin one-to-one",
                             cpu, prealloc::join(names, " and "))});
        }
    }
}

} // namespace

std::vector<Finding> find_misplacements(const prealloc::Host& host,
                                        const std::vector<RunningGuest>& guests) {
    std::vector<Finding> findings;
    for (const RunningGuest& guest : guests) {
        const auto before = findings.size();
        find_remote_devices(host, guest, findings);
        find_remote_memory(host, guest, findings.size() > before, findings);
        if (guest.background_fill) {
            find_fill_trouble(guest, findings);
        }
    }
    if (host.online_cpus.size() > 1) {
        find_double_pins(guests, findings);
    }
    return findings;
}

} // namespace status
