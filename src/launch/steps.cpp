#include "launch/steps.hpp"

#include "companion/companion.hpp"
#include "companion/pool_guard.hpp"
#include "keeper/keeper.hpp"
#include "output/refusal.hpp"
#include "plan/memory/ram_demand.hpp"
#include "plan/model/task_limits.hpp"
#include "prealloc/claims/returning_pages.hpp"
#include "survey/reading.hpp"

#include <chrono>

#include <fcntl.h>

namespace launch {
namespace {

/// A guest is not refused for pages that are about to come.
bool wait_if_pages_are_coming(Launch& launch) {
    const survey::Survey& survey = *launch.prepared.survey;
    if (survey.owed_pages_were_stale()) {
        launch.prepared.lock = {};
        return true;
    }
    if (survey.may_need_the_service() &&
        launch.service.may_recover([&](const auto& warning) { launch.report.warn(warning); })) {
        launch.prepared.lock = {};
        launch.service.pause_and_retry();
        return true;
    }
    return false;
}

void claim_cpus(survey::Survey& survey, plan::Plan& plan) {
    // After a cpr-exec, vCPUs that were hot-plugged come back too, so no claim is given up yet.
    const auto wanted = plan.pins.dedicated | survey.facts().adopted_cpus;
    try {
        if (!wanted.empty() &&
            (survey.claims() == nullptr || !survey.claims()->try_claim(wanted))) {
            throw prealloc::Error("cannot enter them in the register of dedicated CPUs");
        }
    } catch (const prealloc::Error& error) {
        plan.warnings.push_back(
            plan::notice("{}; other guests may be given the same CPUs", error.what()));
    }
}

/// Tells the next launch not to count on the memory that the companion is to fill.
void claim_memory(Launch& launch) {
    const plan::Plan& plan = launch.outcome.plan;
    const plan::Inputs inputs = launch.prepared.survey->inputs();
    try {
        if (const auto pages = plan.owed_pages(); !pages.empty()) {
            launch.prepared.owed.emplace().publish(
                {pages,
                 plan::bytes_by_limit(plan::ram_demand_of(inputs, plan), inputs.facts.room)});
        }
    } catch (const prealloc::Error&) { // a security policy forbids locks, so go on without a claim
        launch.prepared.owed.reset();
    }
}

prealloc::ProgressSink progress_sink(Launch& launch) {
    return [&launch](const prealloc::FillProgress& progress) {
        launch.prepared.lock.show_progress(prealloc::pages_in_pools(launch.outcome.plan.growth) +
                                           done_bytes(progress));
        launch.report.progress(progress);
    };
}

prealloc::Descriptor copy_of(const prealloc::CpuClaims& claims) {
    return prealloc::Descriptor(::fcntl(claims.descriptor(), F_DUPFD_CLOEXEC, 0));
}

} // namespace

void survey_host(Launch& launch) {
    const survey::Request& request = launch.request;
    qemu::Guest guest = survey::guest_of(request);
    const survey::FilterTrial filter = survey::try_filter(guest, request.settings);
    if (filter.may_fork) {
        launch.report.allow_forks();
    }
    if (!filter.may_place) {
        throw survey::Unchanged(
            "a seccomp filter would kill the launcher for placing memory or threads; allow "
            "systemd's @resources, or set SystemCallErrorNumber=EPERM");
    }
    launch.prepared.survey = survey::Survey::take(
        std::move(guest), survey::is_cpr_exec() ? request.settings.only_pins() : request.settings,
        request.program, &launch.service, {}, filter);
    launch.outcome.phases.end("plan");
}

void lock_pools(Launch& launch) {
    survey::Survey& survey = *launch.prepared.survey;
    if (survey.pools().empty()) {
        return;
    }
    do {
        launch.prepared.lock = prealloc::PoolLock(survey.pools());
        prealloc::wait_for_returning_pages();
        survey.count_pages();
    } while (wait_if_pages_are_coming(launch));
    launch.outcome.phases.end("lock");
}

void make_plan(Launch& launch) {
    survey::Survey& survey = *launch.prepared.survey;
    prealloc::PoolLock& pools = launch.prepared.lock;
    plan::Plan& plan = launch.outcome.plan;
    {
        // A count of RAM that is made without the lock is put right during the fill.
        const bool dedicates = survey.inputs().settings.dedicates_cpus();
        const bool needs_lock = dedicates || survey.may_fill_ordinary_ram();
        const prealloc::CpuClaims::Lock lock(needs_lock ? survey.claims() : nullptr,
                                             std::chrono::milliseconds(dedicates ? 5000 : 500));
        if (needs_lock || !survey.pools().empty()) {
            survey.count_cpus_and_room();
        }
        plan = survey.make_plan();
        if (plan.problems.empty()) {
            claim_cpus(survey, plan);
            claim_memory(launch);
        }
    }
    if (!pools.warning().empty()) {
        plan.warnings.push_back({pools.warning()});
    }
    if (survey.facts().ledger.cgroup_limits.empty()) { // a limit spans the nodes
        pools.release_all_but(plan.pools());
    }
    launch.outcome.phases.end("plan");
    refuse_problems(launch);
}

void refuse_problems(Launch& launch) {
    const plan::Notices& problems = launch.outcome.plan.problems;
    if (problems.empty()) {
        return;
    }
    launch.prepared = {};
    launch.service.client.let_go();
    if (survey::is_cpr_exec()) { // a refusal would end a running guest
        throw survey::Unchanged(problems.back().line());
    }
    launch.report.settled(launch.outcome);
    throw output::Refusal(problems.back().line());
}

void grow_pools(Launch& launch) {
    const prealloc::PoolCounts& growth = launch.outcome.plan.growth;
    if (!growth.empty() && !launch.prepared.survey->service_grows()) {
        launch.prepared.inheritance.unnumbered.push_back(
            keeper::grow_pools(growth, launch.prepared.lock));
        launch.outcome.phases.end("grow");
    }
}

void take_stock(Launch& launch) {
    const survey::Survey& survey = *launch.prepared.survey;
    const auto [guest, facts, settings] = survey.inputs();
    plan::Plan& plan = launch.outcome.plan;
    if (!facts.has_service || plan.pools().empty()) {
        launch.service.client.let_go();
        return;
    }
    warm::Order order = order_for(plan, guest, settings);
    order.growth = survey.service_grows() ? plan.growth : prealloc::PoolCounts{};
    launch.report.progress({});
    warm::Delivery delivery;
    try {
        delivery = launch.service.client.deliver(order, progress_sink(launch));
    } catch (const warm::Failure& error) {
        launch.service.failure = error;
        if (!order.growth.empty() || !prealloc::have_come_free(plan::pages_taken_by(plan))) {
            throw;
        }
        plan.warnings.push_back(plan::notice("{}; going on without it", error.what()));
    }
    std::vector<Backing>& backings = launch.prepared.backings;
    for (const auto& item : plan.backends) {
        if (const auto next = backings.size(); item.supplied && next < delivery.files.size()) {
            backings.push_back(
                {&item, std::move(delivery.files[next]), delivery.found[next], true});
            launch.outcome.warm_bytes = delivery.warm_bytes;
        }
    }
    if (!facts.free_descriptors.empty() || !order.growth.empty()) {
        launch.prepared.inheritance.add(std::move(delivery.lifelines));
    }
}

void fill_files(Launch& launch) {
    plan::Plan& plan = launch.outcome.plan;
    std::vector<Backing>& backings = launch.prepared.backings;
    const bool has_stock = !backings.empty();
    for (const auto& item : plan.backends) {
        if (item.is_handed_over() && !(item.supplied && has_stock)) {
            backings.push_back(open_backing(item));
        }
    }
    fill_backings(backings, plan.crews, progress_sink(launch));
    for (const Backing& backing : backings) {
        launch.outcome.placement[backing.item->backend.id] = backing.found;
        report::note_misplacement(*backing.item, backing.found, plan);
    }
    launch.outcome.phases.end("fill");
}

void hand_over(Launch& launch) {
    survey::Survey& survey = *launch.prepared.survey;
    const plan::Plan& plan = launch.outcome.plan;
    Inheritance& inheritance = launch.prepared.inheritance;
    for (Backing& backing : launch.prepared.backings) {
        inheritance.numbered[backing.item->fd] = std::move(backing.file);
    }
    for (const auto& file : plan.files) {
        inheritance.numbered[file.fd] = qemu::make_config_copy(file.text);
    }
    // Even with no CPU claimed yet: the companion may claim some once it has seen QEMU's vCPUs.
    if (survey.claims() != nullptr && survey.inputs().settings.dedicates_cpus() &&
        plan.pins_vcpus()) {
        inheritance.unnumbered.push_back(copy_of(*survey.claims()));
    }
    launch.outcome.phases.end("handover");
}

void start_companion(Launch& launch) {
    Preparation& prepared = launch.prepared;
    const plan::Inputs inputs = prepared.survey->inputs();
    plan::Plan& plan = launch.outcome.plan;
    if (plan.monitor_fd >= 0) {
        companion::Links links = companion::start_companion(
            {inputs.guest,
             inputs.settings,
             inputs.facts,
             {},
             std::move(prepared.lock),
             plan.pins_vcpus() ? prepared.survey->take_claims() : std::nullopt,
             std::move(prepared.owed),
             launch.request.socket},
            launch.outcome, launch.report.for_companion(plan));
        prepared.inheritance.numbered[plan.monitor_fd] = std::move(links.monitor);
        prepared.inheritance.add(std::move(links.for_qemu));
        prepared.inheritance.tracer = std::move(links.tracer);
    } else if (plan.qemu_takes_pages && plan::has_threads_for_helpers(inputs)) {
        try {
            companion::start_pool_guard(prepared.lock, plan.qemu_demand(), plan.argv);
        } catch (const prealloc::Error& error) {
            plan.warnings.push_back(plan::notice("{}; QEMU fills without the lock", error.what()));
        }
    }
    launch.outcome.phases.end("handover");
}

void become_qemu(Launch& launch) {
    Inheritance inheritance = std::move(launch.prepared.inheritance);
    launch.prepared = {};
    launch.service.client.let_go();
    launch.report.settled(launch.outcome);
    if (launch.outcome.plan.stops_numa_balancing) {
        prealloc::opt_out_of_numa_balancing();
    }
    become(launch.request.program, launch.outcome.plan.argv, std::move(inheritance),
           launch.inherited);
}

} // namespace launch
