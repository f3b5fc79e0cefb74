// The steps of a launch, in the order that `Launch::run` takes them.

#include "launch/steps.hpp"

#include "launch/companion.hpp"
#include "launch/lock_holder.hpp"
#include "launch/page_holders.hpp"
#include "launch/pool_keeper.hpp"
#include "plan/headroom.hpp"
#include "plan/turns.hpp"

#include <fcntl.h>

namespace launch {

using plan::Kind;

Launch::Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
               ServiceSession& service, Reporter& reporter, Outcome& outcome)
    : guest_(guest), settings_(settings), service_(service), reporter_(reporter), outcome_(outcome),
      plan_(outcome.plan), planner_(guest, settings, program, &service) {}

Inheritance Launch::run() {
    lock_and_count();
    plan_and_claim();
    if (!plan_.problems.empty()) {
        return {};
    }
    try {
        grow_pools();
        take_from_service();
        fill_files();
        hand_over();
        start_companion();
    } catch (const prealloc::CannotGrow& error) {
        planner_.facts().restrictions.why_cannot_grow = error.what();
        refuse_for(error);
    } catch (const prealloc::OutOfPages& error) {
        planner_.facts().has_run_short = true;
        refuse_for(error);
    }
    return std::move(inheritance_);
}

/// Only what is counted under the pools' lock can be relied on.
void Launch::lock_and_count() {
    outcome_.phases.end("plan");
    if (planner_.pools().empty()) {
        return;
    }
    do {
        lock_ = prealloc::PoolLock(planner_.pools());
        wait_for_returning_pages();
        planner_.count_pages();
    } while (has_waited_for_pages());
    outcome_.phases.end("lock");
}

/// A guest is not refused for pages that are about to come.
bool Launch::has_waited_for_pages() {
    if (planner_.owed_pages_were_stale()) {
        lock_ = {};
        return true;
    }
    if (planner_.may_need_the_service() && service_.may_recover(reporter_)) {
        lock_ = {};
        service_.pause_and_retry();
        return true;
    }
    return false;
}

void Launch::plan_and_claim() {
    prealloc::CpuClaims* claims = planner_.claims();
    const bool depends_on_others =
        settings_.dedicates_cpus() || settings_.always_preallocates || settings_.background_fill;
    const prealloc::CpuClaims::Turn turn(depends_on_others ? claims : nullptr);
    planner_.read_claims();
    plan_ = planner_.make_plan();
    if (!lock_.warning().empty()) {
        plan_.warnings.push_back({Kind::no_lock, {lock_.warning()}});
    }
    if (planner_.facts().ledger.cgroup_limits.empty()) { // a limit spans the nodes
        lock_.keep_only(plan_.pools());
    }
    // After a cpr-exec, vCPUs that were hot-plugged come back too, so no claim is given up yet.
    const auto wanted = plan_.pins.dedicated | planner_.facts().adopted_cpus;
    try {
        if (!wanted.empty() && plan_.problems.empty() &&
            (claims == nullptr || !claims->try_hold(wanted))) {
            throw prealloc::Error("cannot enter them in the register of dedicated CPUs");
        }
    } catch (const prealloc::Error& error) {
        plan_.warnings.push_back({Kind::claims_unavailable, {error.what()}});
    }
    // Ordinary RAM cannot be reserved, so the next launch must be told not to count on it.
    try {
        if (const auto pages = plan_.ordinary_pages(true); !pages.empty()) {
            owed_.emplace().publish(pages);
        }
    } catch (const prealloc::Error&) { // a security policy forbids locks; QEMU tells nobody either
        owed_.reset();
    }
    outcome_.phases.end("plan");
}

void Launch::grow_pools() {
    if (plan_.growth.empty() || planner_.service_grows()) {
        return;
    }
    inheritance_.held.push_back(launch::grow_pools(plan_.growth, lock_));
    outcome_.phases.end("grow");
}

void Launch::take_from_service() {
    if (!planner_.facts().has_service || plan_.pools().empty()) {
        service_.client.let_go();
        return;
    }
    warm::Order order = order_for(plan_, guest_, settings_);
    order.growth = planner_.service_grows() ? plan_.growth : prealloc::PoolCounts{};
    reporter_.progress({});
    warm::Delivery delivery;
    try {
        delivery = service_.client.deliver(order, [&](const auto& progress) { show(progress); });
    } catch (const warm::Failure& error) {
        service_.failure = error;
        if (!order.growth.empty() || !have_come_free(plan::pages_taken_by(plan_))) {
            throw;
        }
        plan_.warnings.push_back({Kind::service_lost, {error.what()}});
    }
    for (const auto& item : plan_.backends) {
        if (const auto next = backings_.size(); item.supplied && next < delivery.files.size()) {
            backings_.push_back(
                {&item, std::move(delivery.files[next]), false, delivery.found[next], true});
            outcome_.warm_bytes = delivery.warm_bytes;
        }
    }
    if (!planner_.facts().free_descriptors.empty() || !order.growth.empty()) {
        inheritance_.hold(std::move(delivery.lifelines));
    }
}

void Launch::fill_files() {
    const bool delivered = !backings_.empty();
    for (const auto& item : plan_.backends) {
        if (item.action == plan::Action::fill && !item.is_in_place() &&
            !(item.supplied && delivered)) {
            backings_.push_back(open_backing(item));
        }
    }
    fill_backings(backings_, plan_.crews, [&](const auto& progress) { show(progress); });
    for (const Backing& backing : backings_) {
        complete_backing(backing);
        outcome_.placement[backing.item->backend.id] = backing.found;
        note_misplacement(*backing.item, backing.found, plan_);
    }
    outcome_.phases.end("fill");
}

void Launch::hand_over() {
    for (Backing& backing : backings_) {
        if (backing.item->is_handed_over()) {
            inheritance_.numbered[backing.item->fd] = std::move(backing.file);
        }
    }
    for (const auto& file : plan_.files) {
        inheritance_.numbered[file.fd] = make_text_file(file.text);
    }
    // Even with no CPU claimed yet: the companion may claim some once it has seen QEMU's vCPUs.
    if (const auto* claims = planner_.claims();
        claims != nullptr && settings_.dedicates_cpus() && plan_.pins_vcpus()) {
        inheritance_.held.emplace_back(::fcntl(claims->descriptor(), F_DUPFD_CLOEXEC, 0));
    }
    outcome_.phases.end("handover");
}

void Launch::start_companion() {
    const plan::Inputs inputs{guest_, planner_.facts(), settings_};
    if (plan_.monitor_fd >= 0) {
        launch::start_companion(
            {inputs, outcome_, reporter_, lock_, planner_.claims(), owed_, service_.client},
            inheritance_);
    } else if (plan_.qemu_takes_pages && plan::has_room_for_helpers(inputs)) {
        try {
            hold_lock_for_qemu(lock_, plan_.qemu_demand(), plan_.argv);
        } catch (const prealloc::Error& error) {
            plan_.warnings.push_back({Kind::no_lock_for_qemu, {error.what()}});
        }
    }
    outcome_.phases.end("handover");
}

/// Counts again, to say what is short and by how much. If nothing is, QEMU may yet start.
void Launch::refuse_for(const prealloc::Error& shortage) {
    backings_.clear();
    inheritance_ = {};
    const std::string why_cannot_grow = planner_.facts().restrictions.why_cannot_grow;
    planner_.count_pages();
    planner_.facts().restrictions.why_cannot_grow = why_cannot_grow;
    outcome_ = {planner_.make_plan(), outcome_.phases};
    if (plan_.problems.empty() || service_.failure) {
        throw prealloc::Error(shortage.what());
    }
}

void Launch::show(const prealloc::FillProgress& progress) {
    lock_.show_progress(prealloc::pages_in_pools(plan_.growth) + done_bytes(progress));
    reporter_.progress(progress);
}

} // namespace launch
