#pragma once

#include "plan/make_plan.hpp"
#include "plan/model/plan.hpp"
#include "prealloc/claims/cpu_claims.hpp"
#include "survey/service_session.hpp"
#include "survey/syscall_filter.hpp"

namespace survey {

/// The facts that a guest's plan depends on.
class Survey {
public:
    /// Reads the host, and probes QEMU and our surroundings as far as the plan may need.
    /// `program` is the QEMU binary; if empty, a current QEMU is assumed.
    [[nodiscard]] static Survey take(qemu::Guest guest, plan::Settings settings,
                                     const std::string& program, ServiceSession* service = nullptr,
                                     prealloc::Sysroot root = {},
                                     const FilterTrial& filter = untried_filter());

    [[nodiscard]] plan::Inputs inputs() const { return {guest_, facts_, settings_}; }

    /// Those that the plan may take pages from.
    [[nodiscard]] const std::set<prealloc::PoolId>& pools() const { return needs_.pools; }
    /// Reads again what other launches change, and has the service leave its stock as it is.
    void count_pages();
    /// Reads again which CPUs are dedicated, and how much room there is for ordinary RAM.
    void count_cpus_and_room();
    [[nodiscard]] plan::Plan make_plan() const;

    [[nodiscard]] plan::Facts& facts() { return facts_; }
    /// True if the guest is short of pages that a silent service's stock or growth could give.
    [[nodiscard]] bool may_need_the_service() const;
    /// The published counts of owed pages lag behind the fills. If they cause a shortage, waits for
    /// newer ones, and returns true if the guest then fits.
    [[nodiscard]] bool owed_pages_were_stale() const;

    /// True if the service grows the pools: we may not, or our keeper would die with the guest.
    [[nodiscard]] bool service_grows() const;
    /// The register that CPUs are claimed in; null if it cannot be opened.
    [[nodiscard]] prealloc::CpuClaims* claims() { return claims_ ? &*claims_ : nullptr; }

    [[nodiscard]] std::optional<prealloc::CpuClaims> take_claims() {
        return std::exchange(claims_, {});
    }
    [[nodiscard]] bool may_fill_ordinary_ram() const { return needs_.may_fill_ordinary_ram; }

private:
    Survey(qemu::Guest guest, plan::Settings settings, prealloc::Sysroot root)
        : guest_(std::move(guest)), settings_(std::move(settings)), root_(std::move(root)) {}

    void read_host(const std::string& program, const FilterTrial& filter);
    void find_service(ServiceSession* service);
    void examine_paths();
    [[nodiscard]] prealloc::PathFacts examine_path(std::string path) const;
    void read_ledger(warm::Count count);
    void read_free_memory();
    void read_dedicated_cpus();
    void probe_surroundings(const std::string& program);
    [[nodiscard]] bool has_pages_for(const plan::Facts& facts) const;

    qemu::Guest guest_;
    plan::Settings settings_;
    ServiceSession* service_ = nullptr; ///< null if the guest has no use for it
    std::string why_we_cannot_grow_;
    std::optional<prealloc::CpuClaims> claims_;
    prealloc::Sysroot root_;
    plan::Facts facts_;
    plan::Needs needs_;
};

} // namespace survey
