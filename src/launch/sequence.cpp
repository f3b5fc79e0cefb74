// A launch is a straight line of steps. One that finds the world other than planned returns a
// setback, which becomes a fact; the plan is then made afresh, so there is one place that decides.

#include "launch/steps.hpp"

#include <utility>

namespace launch {

using Cause = Setback::Cause;
using plan::Kind;

Launch::Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
               ServiceSession& service, Observer& observer, Outcome& outcome)
    : guest_(guest), settings_(settings), service_(service), observer_(observer), outcome_(outcome),
      plan_(outcome.plan), planner_(guest, settings, program, &service) {}

Inheritance Launch::run() {
    const auto steps = {
        &Launch::claim_cpus,         //
        &Launch::grow_pools,         //
        &Launch::take_from_service,  //
        &Launch::fill,               //
        &Launch::verify,             //
        &Launch::guard_reservations, //
        &Launch::start_helpers,      //
        &Launch::start_filler,       //
        &Launch::hand_over,
    };
    plan_ = planner_.make_plan();
    while (true) {
        plan_under_lock();
        Result setback;
        for (const auto* step = steps.begin();
             plan_.problems.empty() && !setback && step != steps.end(); ++step) {
            setback = (this->**step)();
        }
        if (!setback) {
            return std::move(held_.inheritance);
        }
        learn(*setback);
        replan();
    }
}

/// The plan says which pools to lock, and only the counts under their lock can be relied on.
void Launch::plan_under_lock() {
    while (true) {
        outcome_.phases.end("plan");
        auto pools = plan_.problems.empty() ? plan_.pools() : std::set<prealloc::PoolId>{};
        if (service_.is_open()) { // its staging may be why they seem short
            pools.insert(plan_.short_pools.begin(), plan_.short_pools.end());
        }
        if (!lock_.covers(pools)) {
            // If the plan comes back to a pool that it had left, hold them all, or it may never
            // settle.
            const auto known = ever_locked_.size();
            ever_locked_.insert(pools.begin(), pools.end());
            service_.let_go();
            lock_ = {};
            lock_ = prealloc::PoolLock(ever_locked_.size() == known ? ever_locked_ : pools);
            if (!lock_.warning().empty()) {
                warn({Kind::no_lock, {lock_.warning()}});
            }
        } else if (plan_.short_pools.empty() || !wait_for_pages()) {
            return;
        }
        outcome_.phases.end("lock");
        replan();
    }
}

/// True if the pages that are short may have come by now.
bool Launch::wait_for_pages() {
    if (!std::exchange(has_waited_for_pages_, true)) {
        wait_for_returning_pages();
        return true;
    }
    if (planner_.owed_pages_may_be_stale()) {
        return true;
    }
    if (!service_.failure() || !planner_.would_fit_with_any_stock()) {
        return false;
    }
    lock_ = {};
    return service_.wait_for_recovery(observer_);
}

void Launch::replan() {
    planner_.refresh();
    plan_ = planner_.make_plan();
    plan_.warnings.insert(plan_.warnings.end(), warnings_.begin(), warnings_.end());
}

void Launch::learn(const Setback& setback) {
    held_ = {};
    outcome_.placement.clear();
    outcome_.warm_bytes.reset();
    outcome_.background.reset();
    plan::FailedSteps& failed = planner_.facts().failed;
    const plan::FailedSteps before = failed;
    switch (setback.cause) {
    case Cause::cpus_taken: // each time is another launch's gain, so there are no more than CPUs
        if (++claims_lost_ > static_cast<int>(planner_.facts().host.online_cpus.size()) + 100) {
            throw prealloc::Error("other processes keep claiming the CPUs");
        }
        return;
    case Cause::service_lost: // the session knows
        return;
    case Cause::growth_failed:
        failed.growth = setback.why;
        break;
    case Cause::parallel_growth_failed:
        failed.parallel_growth = true;
        break;
    case Cause::filler_failed:
        failed.background = setback.why;
        break;

    case Cause::pages_short: // a more careful plan says what is short; if nothing is, QEMU may try
        failed.fill = std::exchange(failed.reservation, true) ? setback.why : failed.fill;
        break;
    case Cause::fill_failed:
        failed.fill = setback.why;
        break;
    case Cause::guard_failed:
        failed.guard = setback.why;
        break;
    case Cause::pinner_failed:
        failed.pinner = true;
        break;
    }
    if (failed == before) { // the plan could not do without the step
        throw prealloc::Error(setback.why);
    }
}

} // namespace launch
