#pragma once

#include "plan/model/plan.hpp"

namespace plan {

/// The host as it would be after some guests had started.
class SimulatedHost {
public:
    explicit SimulatedHost(Ledger ledger) : ledger_(std::move(ledger)) {}

    [[nodiscard]] Plan plan(const Inputs& guest) const;
    /// As if the pools could be grown: out of the nodes' room, or without any limit.
    [[nodiscard]] Plan plan_with_growth(const Inputs& guest, bool is_unlimited) const;
    /// Enters what the plan takes.
    void start(const Inputs& guest, const Plan& plan);

    [[nodiscard]] const IdSet& dedicated() const { return dedicated_; }

private:
    [[nodiscard]] Facts facts_for(const Inputs& guest) const;

    Ledger ledger_;
    IdSet dedicated_;
    PageCounts ordinary_bytes_; ///< that the guests so far have made resident, or grown pools by
};

void enlarge_pools(Ledger& ledger, const prealloc::PoolCounts& growth);

} // namespace plan
