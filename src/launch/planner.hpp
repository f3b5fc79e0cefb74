#pragma once

#include "launch/supply.hpp"
#include "prealloc/cpu_claims.hpp"

namespace launch {

/// Gathers the facts that a plan depends on, and plans.
class Planner {
public:
    /// `program` is the QEMU binary; if empty, a current QEMU is assumed.
    Planner(const qemu::Guest& guest, const plan::Settings& settings, std::string program,
            Supplier* supplier = nullptr, prealloc::Sysroot root = {});

    /// Counts on the hugepage directories that libvirt makes only when it starts the domain.
    void foresee_directories();
    /// Reads again what other launches change.
    void refresh();
    [[nodiscard]] plan::Plan make_plan();

    [[nodiscard]] plan::Facts& facts() { return facts_; }
    [[nodiscard]] Supply& supply() { return supply_; }
    /// The register that CPUs are claimed in; null if it cannot be opened.
    [[nodiscard]] prealloc::CpuClaims* claims() { return claims_ ? &*claims_ : nullptr; }

private:
    bool check_assumptions(const plan::Plan& plan);
    void examine_paths();
    void look_at_neighbours();
    void count_stock();

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    std::string program_;
    bool has_probed_backends_ = false;
    bool has_probed_monitor_ = false;
    std::uint64_t threads_counted_ = 0;
    Supply supply_;
    std::optional<prealloc::CpuClaims> claims_;
    prealloc::Sysroot root_;
    plan::Facts facts_;
};

} // namespace launch
