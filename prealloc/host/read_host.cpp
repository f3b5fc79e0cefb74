#include "prealloc/host.hpp"
#include "prealloc/system/affinity.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <bit>

#include <fmt/format.h>
#include <unistd.h>

namespace prealloc {
namespace {

std::string node_directory(int node) {
    return "/sys/devices/system/node/node" + std::to_string(node);
}

/// Each line of a node's meminfo begins with its id.
std::uint64_t node_figure(std::string_view meminfo, int node, std::string_view label) {
    return labelled_number(meminfo, fmt::format("Node {} {}:", node, label)) * KiB;
}

void read_node_memory(const Sysroot& root, int id, Node& node) {
    const std::string meminfo = root.text_or_empty(node_directory(id) + "/meminfo");
    if (meminfo.empty()) {
        return;
    }
    node.total_bytes = node_figure(meminfo, id, "MemTotal");
    node.spare_bytes = 0;
    for (const char* label : {"MemFree", "Active(file)", "Inactive(file)", "SReclaimable"}) {
        *node.spare_bytes += node_figure(meminfo, id, label);
    }
}

/// ZFS's cache shrinks on demand like the page cache, but the kernel counts it as used.
void add_zfs_cache(const Sysroot& root, std::map<int, Node>& nodes) {
    std::map<std::string, std::uint64_t> figures;
    const std::string statistics = root.text_or_empty("/proc/spl/kstat/zfs/arcstats");
    for (const auto line : split(statistics, "\n")) {
        if (const auto fields = split(line, " "); fields.size() == 3) {
            figures[std::string(fields[0])] = parse_number(fields[2]).value_or(0);
        }
    }
    const auto in_use = [](const Node& node) {
        return static_cast<double>(
            left_after(node.total_bytes.value_or(0), node.spare_bytes.value_or(0)));
    };
    double all_in_use = 0;
    for (const auto& [id, node] : nodes) {
        all_in_use += in_use(node);
    }
    // Nothing says which nodes hold it.
    const auto reclaimable = static_cast<double>(left_after(figures["size"], figures["c_min"]));
    for (auto& [id, node] : nodes) {
        if (node.spare_bytes && all_in_use > 0) {
            *node.spare_bytes +=
                static_cast<std::uint64_t>(in_use(node) * std::min(1.0, reclaimable / all_in_use));
        }
    }
}

std::map<int, Node> read_nodes(const Sysroot& root, const IdSet& online_cpus) {
    const IdSet ids = read_node_ids(root);

    std::map<int, Node> nodes;
    for (const int id : ids) {
        const std::string directory = node_directory(id);
        Node& node = nodes[id];
        node.cpus =
            online_cpus &
            root.ids(directory + "/cpulist").value_or(ids.size() == 1 ? online_cpus : IdSet{});

        // The row is indexed by position among the nodes, not by id.
        const std::string row = root.text(directory + "/distance").value_or("");
        const auto cells = split(trim(row), " ");
        for (std::size_t at = 0; at < cells.size() && at < ids.size(); ++at) {
            node.distances[ids.ids()[at]] = static_cast<int>(parse_number(cells[at]).value_or(0));
        }
    }
    read_free_memory(nodes, root);
    // An empty file is a masked one.
    const IdSet with_memory = root.ids("/sys/devices/system/node/has_memory").value_or(IdSet{});
    for (auto& [id, node] : nodes) {
        node.has_memory = with_memory.empty() ? node.total_bytes != 0 : with_memory.contains(id);
    }
    return nodes;
}

std::uint64_t read_default_page_size(const Sysroot& root, const Host& host) {
    if (const auto kib = labelled_number(root.text_or_empty("/proc/meminfo"), "Hugepagesize:")) {
        return kib * KiB;
    }
    // The kernel's own default is what one page of page-table entries maps.
    const auto base = read_base_page_size(root);
    if (const auto size = base / sizeof(std::uint64_t) * base; host.pools.contains(size)) {
        return size;
    }
    return host.pools.empty() || host.pools.contains(2 * MiB) ? 2 * MiB : host.pools.begin()->first;
}

Confinement read_confinement(const Sysroot& root, const Host& host) {
    const ProcessStatus status("/proc/self", root);
    const auto listed = [&](const char* field, const IdSet& all) {
        const IdSet ids = status.ids(field);
        return ids.empty() ? all : ids & all;
    };
    Confinement self;
    self.allowed_nodes = listed("Mems_allowed_list", host.memory_nodes());
    if (root.is_live()) {
        self.cpu_mask = get_affinity() & host.online_cpus;
        self.allowed_cpus = reachable_cpus(host.online_cpus);
        self.policy = inherited_policy(self.allowed_nodes);
    } else {
        self.cpu_mask = self.allowed_cpus = listed("Cpus_allowed_list", host.online_cpus);
    }
    self.limits = read_hugetlb_limits(root, host.mounts, host.page_sizes(), "self");
    return self;
}

} // namespace

void read_free_memory(std::map<int, Node>& nodes, const Sysroot& root) {
    for (auto& [id, node] : nodes) {
        read_node_memory(root, id, node);
    }
    add_zfs_cache(root, nodes);
}

std::uint64_t read_base_page_size(const Sysroot& root) {
    // No file states it. But a node counts its free memory both in pages and in KiB.
    for (const int node : root.is_live() ? IdSet{} : read_node_ids(root)) {
        const std::string directory = node_directory(node);
        const auto kib =
            node_figure(root.text_or_empty(directory + "/meminfo"), node, "MemFree") / KiB;
        const auto pages =
            labelled_number(root.text_or_empty(directory + "/vmstat"), "nr_free_pages ");
        if (pages > 0 && kib > pages) {
            // To the nearest power of two, as the files were not copied at one moment.
            return std::bit_floor(kib * 3 / 2 / pages) * KiB;
        }
    }
    return static_cast<std::uint64_t>(::getpagesize());
}

Host read_host(const Sysroot& root) {
    const std::string online_file = "/sys/devices/system/cpu/online";
    Host host;
    host.online_cpus = root.ids(online_file).value_or(IdSet{});
    if (host.online_cpus.empty()) {
        throw Error("cannot read the host's CPUs: " + root.path(online_file) +
                    " is missing or empty");
    }
    host.isolated_cpus =
        root.ids("/sys/devices/system/cpu/isolated").value_or(IdSet{}) & host.online_cpus;
    host.nodes = read_nodes(root, host.online_cpus);

    host.pools = read_pools(root);
    host.default_page_size = read_default_page_size(root, host);
    host.mounts = read_mounts(root);
    host.self = read_confinement(root, host);
    return host;
}

} // namespace prealloc
