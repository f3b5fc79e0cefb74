#pragma once

#include "launch/backing.hpp"
#include "launch/growth_by_filling.hpp"
#include "launch/inheritance.hpp"
#include "launch/planner.hpp"

namespace launch {

/// Why a step could not be carried out as planned. Each is a reason to plan again.
enum class Setback {
    cpus_taken,
    service_lost,
    growth_failed,
    parallel_growth_failed,
    pages_short,
    fill_failed,
    guard_failed,
    filler_failed,
    pinner_failed,
    unforeseen
};

/// Takes a guest from its command line to the moment before `exec`.
class Launch {
public:
    Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
           ServiceSession& service, Observer& observer, Outcome& outcome);

    /// Leaves the final plan in the outcome. If that has problems, nothing is held.
    [[nodiscard]] Inheritance run();

private:
    /// What one attempt has got so far. A setback lets go of it all.
    struct Holdings {
        std::vector<Backing> backings;
        std::unique_ptr<GrowthByFilling> growth;
        std::optional<service::PendingFill> service_fill;
        Inheritance inheritance;
    };

    void plan_under_lock();
    [[nodiscard]] bool wait_for_pages();
    [[nodiscard]] bool take_steps();
    void learn(Setback setback, const prealloc::Error& error);
    void replan();

    void claim_cpus();
    void grow_pools();
    void take_from_service();
    void fill();
    void verify();
    void guard_reservations();
    void start_pinner();
    void start_filler();
    void hand_over();

    void show(const prealloc::FillProgress& progress);
    void warn(plan::Notice notice);

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    ServiceSession& service_;
    Observer& observer_;
    Outcome& outcome_;
    plan::Plan& plan_;
    Planner planner_;
    prealloc::PoolLock lock_;
    std::set<prealloc::PoolId> ever_locked_;
    Holdings held_;
    bool grows_by_filling_ = false; ///< and so any failure is put down to that
    plan::Notices warnings_;
    bool has_waited_for_pages_ = false;
    std::size_t claims_lost_ = 0;
};

} // namespace launch
