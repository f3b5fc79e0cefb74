#pragma once

#include "launch/service_session.hpp"
#include "prealloc/cpu_claims.hpp"

namespace launch {

/// Gathers the facts that a plan depends on, and plans.
class Planner {
public:
    /// `program` is the QEMU binary; if empty, a current QEMU is assumed.
    Planner(const qemu::Guest& guest, const plan::Settings& settings, std::string program,
            ServiceSession* service = nullptr, prealloc::Sysroot root = {});

    /// Counts on the hugepage directories that libvirt makes only when it starts the domain.
    void foresee_directories();

    /// For a plan that is not a launch's, and so not carried out with its privileges.
    void assume_growth_is_allowed() { why_cannot_grow_.clear(); }
    /// Reads again what other launches change, and has the service hold its stock.
    void refresh();
    [[nodiscard]] plan::Plan make_plan();

    [[nodiscard]] plan::Facts& facts() { return facts_; }
    /// For `plan::make_plan` without this object: with a failure to grow the pools foreseen.
    [[nodiscard]] plan::Facts settled_facts() const;
    /// True if the guest would fit with the service's help, were all pages in use its stock.
    [[nodiscard]] bool would_fit_with_any_stock() const;
    /// What background fills say they are owed lags behind them. Waits for their next word, and
    /// returns true if the guest is short by no more than that lag.
    [[nodiscard]] bool owed_pages_may_be_stale() const;

    /// It does for a launcher that may not, or whose own helper would die with the guest.
    [[nodiscard]] bool service_grows() const;
    /// The register that CPUs are claimed in; null if it cannot be opened.
    [[nodiscard]] prealloc::CpuClaims* claims() { return claims_ ? &*claims_ : nullptr; }

private:
    bool check_assumptions(const plan::Plan& plan);
    void examine_paths();
    [[nodiscard]] prealloc::PathFacts examine_path(std::string path) const;
    void count_pages(service::Count count);

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    std::string program_;
    bool foresees_directories_ = false;
    bool has_probed_backends_ = false;
    bool has_probed_monitor_ = false;
    bool has_probed_tracing_ = false;
    std::uint64_t threads_counted_ = 0;
    ServiceSession* service_ = nullptr; ///< null if the guest has no use for it
    std::string why_cannot_grow_;
    std::optional<prealloc::CpuClaims> claims_;
    prealloc::Sysroot root_;
    plan::Facts facts_;
};

} // namespace launch
