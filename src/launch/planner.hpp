#pragma once

#include "launch/service_session.hpp"
#include "plan/plan.hpp"
#include "prealloc/cpu_claims.hpp"

namespace launch {

/// Gathers the facts that a plan depends on, and plans.
class Planner {
public:
    /// `program` is the QEMU binary; if empty, a current QEMU is assumed.
    Planner(const qemu::Guest& guest, const plan::Settings& settings, std::string program,
            ServiceSession* service = nullptr, prealloc::Sysroot root = {});

    /// Those that the plan may take pages from.
    [[nodiscard]] const std::set<prealloc::PoolId>& pools() const { return prospect_.pools; }
    /// Reads again what other launches change, and has the service hold its stock.
    void count_pages();
    /// The CPUs and the ordinary RAM that other launches have spoken for.
    void read_claims();
    [[nodiscard]] plan::Plan make_plan() const;

    [[nodiscard]] plan::Facts& facts() { return facts_; }
    /// True if the guest is short of pages that a silent service's stock or growth could give.
    [[nodiscard]] bool may_need_the_service() const;
    /// What background fills say they are owed lags behind them. If the guest is short for that,
    /// waits for their next word, and returns true if it is short by no more than the lag.
    [[nodiscard]] bool owed_pages_were_stale() const;

    /// It does for a launcher that may not, or whose own helper would die with the guest.
    [[nodiscard]] bool service_grows() const;
    /// The register that CPUs are claimed in; null if it cannot be opened.
    [[nodiscard]] prealloc::CpuClaims* claims() { return claims_ ? &*claims_ : nullptr; }

private:
    void read_host();
    void examine_paths();
    [[nodiscard]] prealloc::PathFacts examine_path(std::string path) const;
    void read_ledger(warm::Count count);
    void note_claims(const prealloc::PoolCounts& owed);
    void probe_surroundings();
    [[nodiscard]] bool has_pages_for(const plan::Facts& facts) const;

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    std::string program_;
    ServiceSession* service_ = nullptr; ///< null if the guest has no use for it
    std::string why_we_cannot_grow_;
    std::optional<prealloc::CpuClaims> claims_;
    prealloc::Sysroot root_;
    plan::Facts facts_;
    plan::Prospect prospect_;
};

} // namespace launch
