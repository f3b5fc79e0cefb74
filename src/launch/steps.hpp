#pragma once

#include "launch/backing.hpp"
#include "launch/inheritance.hpp"
#include "launch/planner.hpp"
#include "launch/pool_keeper.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Why a step could not be carried out as planned. Each is a reason to plan again.
struct Setback {
    enum class Cause {
        cpus_taken,
        service_lost,
        growth_failed,
        parallel_growth_failed,
        pages_short,
        fill_failed,
        guard_failed,
        filler_failed,
        pinner_failed
    };

    Cause cause;
    std::string why = {};
};

/// Takes a guest from its command line to the moment before `exec`.
class Launch {
public:
    Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
           ServiceSession& service, Observer& observer, Outcome& outcome);

    /// Leaves the final plan in the outcome. If that has problems, nothing is held.
    [[nodiscard]] Inheritance run();

private:
    using Result = std::optional<Setback>;

    /// What one attempt has got so far. A setback lets go of it all.
    struct Holdings {
        std::vector<Backing> backings;
        std::unique_ptr<GrowthByFilling> growth;
        Inheritance inheritance;
    };

    void plan_under_lock();
    Result claim_cpus();
    Result grow_pools();
    Result take_from_service();
    Result fill();
    Result verify();
    Result guard_reservations();
    Result start_filler();
    Result hand_over();
    Result start_helpers();
    void learn(const Setback& setback);

    void replan();
    [[nodiscard]] bool wait_for_pages();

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
    int claims_lost_ = 0;
};

} // namespace launch
