#pragma once

#include "plan/model/notice.hpp"
#include "plan/model/plan.hpp"

namespace plan {

/// What becomes of one guest that is started after those before it.
struct Admission {
    prealloc::PoolCounts pages; ///< none unless it starts
    IdSet dedicated_cpus;
    IdSet unpinned_vcpus; ///< that were to have a CPU of their own, and find none
    Notices problems;     ///< why it does not start
    Notices warnings;

    [[nodiscard]] bool starts() const { return problems.empty(); }
    [[nodiscard]] bool fits() const { return starts() && unpinned_vcpus.empty(); }
};

struct PoolBalance {
    prealloc::PoolId pool;
    std::uint64_t total = 0;
    std::uint64_t available = 0; ///< before the first guest starts
    std::uint64_t wanted = 0;    ///< by all the guests, once the pools hold them
    std::uint64_t missing = 0;   ///< to add to `total` for that
};

struct CpuShortage {
    IdSet nodes;
    IdSet cpus; ///< that the vCPUs choose from
    std::uint64_t missing = 0;
};

struct Fleet {
    std::vector<Admission> admissions; ///< in the order of the guests
    std::vector<PoolBalance> pools;    ///< of each page size that the host has or a guest wants
    std::vector<CpuShortage> cpu_shortages;
    /// The bytes that a node's room lacks for those pools. No command may then be offered.
    PageCounts excess;
};

/// Plans the guests in turn. Each finds `present`, not its own ledger, less what the earlier ones
/// took; and their CPUs dedicated.
[[nodiscard]] Fleet plan_fleet(const std::vector<Inputs>& guests, const Ledger& present);

/// The kernel's parameters for pools of `total` and `missing` pages; empty if all are empty.
[[nodiscard]] std::string boot_parameters(const std::vector<PoolBalance>& pools);

} // namespace plan
