#pragma once

#include "plan/plan.hpp"

namespace plan {

/// The host as the guests that have started so far, in thought, have left it.
class Turns {
public:
    explicit Turns(Ledger ledger) : ledger_(std::move(ledger)) {}

    [[nodiscard]] Plan plan(const Inputs& guest) const;
    /// As if the pools could be as large as `bytes` on each node.
    [[nodiscard]] Plan plan_with_pools_of(const Inputs& guest, const PageCounts& bytes) const;
    /// Enters what the plan takes.
    void start(const Inputs& guest, const Plan& plan);

    [[nodiscard]] const IdSet& dedicated() const { return dedicated_; }

private:
    [[nodiscard]] Facts facts_for(const Inputs& guest) const;

    Ledger ledger_;
    IdSet dedicated_;
    PageCounts ordinary_bytes_; ///< that the guests so far have made resident, or grown pools by
};

/// By the launcher or by QEMU.
[[nodiscard]] prealloc::PoolCounts pages_taken_by(const Plan& plan);

/// The most that each node's pools could hold together and leave the host enough to run on.
[[nodiscard]] PageCounts largest_pools(const prealloc::Host& host);

void enlarge_pools(Ledger& ledger, const prealloc::PoolCounts& growth);

} // namespace plan
