#pragma once

#include "plan/model/plan.hpp"

namespace ctl {

/// The host as it would be after some guests had started.
class SimulatedHost {
public:
    explicit SimulatedHost(plan::Ledger ledger) : ledger_(std::move(ledger)) {}

    [[nodiscard]] plan::Plan plan(const plan::Inputs& guest) const;
    /// As if the pools could be grown: out of the nodes' room, or without any limit.
    [[nodiscard]] plan::Plan plan_with_growth(const plan::Inputs& guest, bool is_unlimited) const;
    /// Subtracts what the plan takes from what later guests find.
    void start(const plan::Inputs& guest, const plan::Plan& plan);

    [[nodiscard]] const prealloc::IdSet& dedicated() const { return dedicated_; }
    /// The ordinary RAM that the guests so far have from their start.
    [[nodiscard]] const prealloc::PageCounts& resident_bytes() const { return resident_bytes_; }

private:
    [[nodiscard]] plan::Facts facts_for(const plan::Inputs& guest) const;

    plan::Ledger ledger_;
    prealloc::IdSet dedicated_;
    prealloc::PageCounts resident_bytes_;
    prealloc::PageCounts grown_bytes_; ///< ordinary RAM that has gone into the pools
};

void enlarge_pools(plan::Ledger& ledger, const prealloc::PoolCounts& growth);

} // namespace ctl
