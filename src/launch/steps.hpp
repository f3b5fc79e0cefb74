#pragma once

#include "launch/backing.hpp"
#include "launch/inheritance.hpp"
#include "launch/planner.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Why a step could not be carried out as planned. Each is a reason to plan again.
enum class Setback {
    cpus_taken,
    service_lost,
    growth_failed,
    pages_short,
    fill_failed,
    background_failed,
    tracing_failed,
    companion_failed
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
    void hand_over();
    void start_companion();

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
    plan::Notices warnings_;
    bool has_waited_for_pages_ = false;
    std::size_t claims_lost_ = 0;
};

} // namespace launch
