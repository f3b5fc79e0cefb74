#pragma once

#include "prealloc/host/cgroup.hpp"
#include "prealloc/host/cores.hpp"
#include "prealloc/pools/pools.hpp"
#include "prealloc/system/memory_policy.hpp"

namespace prealloc {

struct Node {
    IdSet cpus; ///< online ones only
    bool has_memory = true;
    std::optional<std::uint64_t> total_bytes;
    /// Ordinary memory that is free or can be reclaimed; nothing if unknown.
    std::optional<std::uint64_t> spare_bytes;
    std::map<int, int> distances;
};

/// What a process has inherited, and what it may use.
struct Confinement {
    IdSet cpu_mask;
    IdSet allowed_cpus;  ///< by its cpuset; includes `cpu_mask`
    IdSet allowed_nodes; ///< by its cpuset; only nodes with memory
    MemoryPolicy policy;
    std::vector<HugetlbLimit> limits;
};

struct Host {
    std::map<int, Node> nodes;
    std::map<std::uint64_t, Pool> pools; ///< by page size
    std::uint64_t default_page_size = 0;
    IdSet online_cpus;
    IdSet isolated_cpus;
    std::vector<Core> cores; ///< `read_host` leaves this empty: see `read_cores`
    std::vector<Mount> mounts;
    Confinement self;

    [[nodiscard]] IdSet node_ids() const;
    [[nodiscard]] IdSet memory_nodes() const;
    [[nodiscard]] IdSet cpus_of(const IdSet& node_set) const;
    [[nodiscard]] IdSet nodes_with(const IdSet& cpus) const;
    [[nodiscard]] std::vector<std::uint64_t> page_sizes() const;
    [[nodiscard]] int distance(int from, int to) const;
    /// The CPUs of `node_set`, and of the nodes without memory whose nearest memory is there.
    [[nodiscard]] IdSet cpus_served_by(const IdSet& node_set) const;
    /// `candidates`, nearest to any of `origins` first; ties go to the lower id.
    [[nodiscard]] std::vector<int> by_distance(const IdSet& origins, const IdSet& candidates) const;
};

/// Under another root, every online CPU and node is allowed unless it has a proc/self/status.
[[nodiscard]] Host read_host(const Sysroot& root = {});

/// Reads each node's total and spare bytes afresh.
void read_free_memory(std::map<int, Node>& nodes, const Sysroot& root = {});

/// The size of ordinary pages. It is this host's if another root has no node's meminfo and vmstat.
[[nodiscard]] std::uint64_t read_base_page_size(const Sysroot& root = {});

} // namespace prealloc
