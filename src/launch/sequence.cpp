// A launch is a straight line of steps. One that finds the world other than planned throws. That
// setback becomes a fact and the plan is made afresh, so there is one place that decides.

#include "launch/steps.hpp"

#include "launch/companion.hpp"
#include "launch/page_holders.hpp"
#include "launch/tracing.hpp"

#include <algorithm>
#include <utility>

namespace launch {

Launch::Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
               ServiceSession& service, Observer& observer, Outcome& outcome)
    : guest_(guest), settings_(settings), service_(service), observer_(observer), outcome_(outcome),
      plan_(outcome.plan), planner_(guest, settings, program, &service) {}

Inheritance Launch::run() {
    plan_ = planner_.make_plan();
    do {
        plan_under_lock();
    } while (plan_.problems.empty() && !take_steps());
    return std::move(held_.inheritance);
}

/// False after a setback, with a new plan.
bool Launch::take_steps() {
    const std::initializer_list<std::pair<void (Launch::*)(), Setback>> steps{
        {&Launch::claim_cpus, Setback::cpus_taken},
        {&Launch::grow_pools, Setback::growth_failed},
        {&Launch::take_from_service, Setback::service_lost},
        {&Launch::fill, Setback::fill_failed},
        {&Launch::hand_over, Setback::companion_failed},
        {&Launch::start_companion, Setback::companion_failed},
    };
    const auto* step = steps.begin();
    try {
        for (; step != steps.end(); ++step) {
            (this->*step->first)();
        }
        return true;
    } catch (const prealloc::CannotGrow& error) {
        learn(Setback::growth_failed, error);
    } catch (const prealloc::OutOfPages& error) {
        learn(Setback::pages_short, error);
    } catch (const CannotFillBehind& error) {
        learn(Setback::background_failed, error);
    } catch (const CannotTrace& error) {
        learn(Setback::tracing_failed, error);
    } catch (const prealloc::Error& error) {
        learn(step->second, error);
    }
    replan();
    return false;
}

/// The plan says which pools to lock, and only the counts under their lock can be relied on.
void Launch::plan_under_lock() {
    while (true) {
        outcome_.phases.end("plan");
        auto pools = plan_.problems.empty() ? plan_.pools() : std::set<prealloc::PoolId>{};
        if (planner_.facts().has_service) { // its staging may be why they seem short
            pools.insert(plan_.short_pools.begin(), plan_.short_pools.end());
        }
        for (const auto& limit : planner_.facts().ledger.cgroup_limits) { // it spans the nodes
            const auto is_limited = [&](auto pool) { return pool.page_size == limit.page_size; };
            for (const int node : std::ranges::any_of(pools, is_limited)
                                      ? planner_.facts().host.memory_nodes()
                                      : prealloc::IdSet{}) {
                pools.insert({limit.page_size, node});
            }
        }
        if (!lock_.covers(pools)) {
            // A plan that comes back to a pool that it had left settles only if all are held.
            const auto known = ever_locked_.size();
            ever_locked_.insert(pools.begin(), pools.end());
            service_.client.let_go();
            lock_ = {};
            lock_ = prealloc::PoolLock(ever_locked_.size() == known ? ever_locked_ : pools);
            if (!lock_.warning().empty()) {
                warn({plan::Kind::no_lock, {lock_.warning()}});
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
    if (!service_.failure || !planner_.would_fit_with_any_stock()) {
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

void Launch::learn(Setback setback, const prealloc::Error& error) {
    held_ = {};
    outcome_ = {{}, outcome_.phases};
    plan::FailedSteps& failed = planner_.facts().failed;
    const plan::FailedSteps before = failed;
    switch (setback) {
    case Setback::cpus_taken: // each time is another launch's gain, so there are no more than CPUs
        if (++claims_lost_ <= planner_.facts().host.online_cpus.size() + 100) {
            return;
        }
        break;
    case Setback::service_lost:
        service_.failure = error;
        return;
    case Setback::growth_failed:
        failed.growth = error.what();
        break;
    case Setback::pages_short: // a warier plan says what is short; if nothing is, QEMU may try
        failed.fill = std::exchange(failed.reservation, true) ? error.what() : failed.fill;
        break;
    case Setback::fill_failed:
        failed.fill = error.what();
        break;
    case Setback::background_failed:
        failed.background = error.what();
        break;
    case Setback::tracing_failed:
        failed.tracing = error.what();
        break;
    case Setback::companion_failed:
        failed.companion = error.what();
        break;
    }
    if (failed == before) { // the plan cannot do without the step
        throw error;
    }
}

} // namespace launch
