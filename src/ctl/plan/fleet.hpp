#pragma once

#include "plan/model/notice.hpp"
#include "plan/model/plan.hpp"

namespace ctl {

/// What becomes of one guest that is started after those before it.
struct Admission {
    prealloc::PoolCounts pages; ///< none unless it starts
    prealloc::IdSet dedicated_cpus;
    prealloc::IdSet unpinned_vcpus; ///< that were to have a CPU of their own, and find none
    plan::Notices problems;         ///< why it does not start
    plan::Notices warnings;

    [[nodiscard]] bool starts() const { return problems.empty(); }
    [[nodiscard]] bool fits() const { return starts() && unpinned_vcpus.empty(); }
};

struct PoolBalance {
    prealloc::PoolId pool;
    std::uint64_t total = 0;
    std::uint64_t available = 0; ///< before the first guest starts
    std::uint64_t wanted = 0;    ///< by all the guests, if the pools were large enough
    std::uint64_t missing = 0;   ///< to add to `total` for that
};

struct CpuShortage {
    prealloc::IdSet nodes;
    prealloc::IdSet cpus; ///< that the vCPUs choose from
    std::uint64_t missing = 0;
};

struct Fleet {
    std::vector<Admission> admissions; ///< in the order of the guests
    std::vector<PoolBalance> pools;    ///< of each page size that the host has or a guest wants
    std::vector<CpuShortage> cpu_shortages;
    prealloc::PageCounts resident_bytes; ///< of ordinary RAM, that the guests take as they start
    /// By how many bytes each node's free memory is too small to yield the missing pages.
    prealloc::PageCounts excess;
};

/// Plans the guests one after another. Their own ledgers are ignored: each finds `present`, less
/// the pages and CPUs that the earlier ones took.
[[nodiscard]] Fleet plan_fleet(const std::vector<plan::Inputs>& guests,
                               const plan::Ledger& present);

/// The kernel's parameters for pools of `total` and `missing` pages; empty if all are empty.
[[nodiscard]] std::string boot_parameters(const std::vector<PoolBalance>& pools);

} // namespace ctl
