#pragma once

#include "plan/plan.hpp"

namespace plan {

/// The host as the guests that have started so far, in thought, have left it.
class Turns {
public:
    explicit Turns(Ledger ledger) : ledger_(std::move(ledger)) {}

    [[nodiscard]] Plan plan(const Inputs& guest) const;
    /// As if it could grow the pools by any amount.
    [[nodiscard]] Plan plan_with_any_growth(const Inputs& guest) const;
    /// Enters what the plan takes.
    void start(const Inputs& guest, const Plan& plan);

    [[nodiscard]] const IdSet& dedicated() const { return dedicated_; }

private:
    [[nodiscard]] Facts facts_for(const Inputs& guest) const;

    Ledger ledger_;
    IdSet dedicated_;
};

/// By the launcher or by QEMU.
[[nodiscard]] prealloc::PoolCounts pages_taken_by(const Plan& plan);

void enlarge_pools(Ledger& ledger, const prealloc::PoolCounts& growth);

} // namespace plan
