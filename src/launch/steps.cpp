#include "launch/steps.hpp"

#include "launch/filler.hpp"
#include "launch/lock_holder.hpp"
#include "launch/pinner.hpp"
#include "launch/pool_keeper.hpp"
#include "launch/reservation_guard.hpp"
#include "plan/headroom.hpp"

#include <fcntl.h>

#include <algorithm>

namespace launch {

using plan::Kind;

void Launch::warn(plan::Notice notice) {
    if (std::ranges::find(warnings_, notice) == warnings_.end()) {
        plan_.warnings.push_back(notice);
        warnings_.push_back(std::move(notice));
    }
}

void Launch::show(const prealloc::FillProgress& progress) {
    lock_.show_progress(prealloc::pages_in_pools(plan_.growth) + done_bytes(progress));
    observer_.progress(progress);
}

void Launch::claim_cpus() {
    prealloc::CpuClaims* claims = planner_.claims();
    // After a cpr-exec, vCPUs that were hot-plugged come back too, so no claim is given up yet.
    const auto wanted = plan_.pins.dedicated | planner_.facts().adopted_cpus;
    bool is_beaten = false;
    try {
        if (claims == nullptr && !wanted.empty()) {
            throw prealloc::Error("cannot open the register of dedicated CPUs");
        }
        is_beaten = claims != nullptr && claims->held() != wanted && !claims->try_hold(wanted);
    } catch (const prealloc::Error& error) {
        warn({Kind::claims_unavailable, {error.what()}});
    }
    if (is_beaten) {
        throw prealloc::Error("other processes keep claiming the CPUs");
    }
}

void Launch::grow_pools() {
    if (plan_.growth.empty() || planner_.service_grows()) {
        return;
    }
    // Overcommit is host-wide, so it is raised only by a helper that is sure to lower it again.
    const plan::Facts& facts = planner_.facts();
    grows_by_filling_ = plan_.may_grow_by_filling() && !facts.has_service &&
                        !facts.failed.parallel_growth &&
                        facts.restrictions.helpers_die_with.empty();
    if (grows_by_filling_) {
        held_.growth = std::make_unique<GrowthByFilling>(plan_.growth, lock_);
        for (auto& item : plan_.backends) {
            item.reserves = false;
        }
    } else {
        held_.inheritance.held.push_back(launch::grow_pools(plan_.growth, lock_));
    }
    outcome_.phases.end("grow");
}

void Launch::take_from_service() {
    if (!planner_.facts().has_service || plan_.pools().empty()) {
        service_.client.let_go();
        return;
    }
    service::Order order = order_for(plan_, guest_, settings_);
    order.growth = planner_.service_grows() ? plan_.growth : prealloc::PoolCounts{};
    observer_.progress({});
    auto delivery = service_.client.deliver(order, [&](const auto& progress) { show(progress); });
    for (const auto& item : plan_.backends) {
        if (const auto next = held_.backings.size();
            item.supplied && next < delivery.files.size()) {
            held_.backings.push_back({&item, std::move(delivery.files[next]), false,
                                      delivery.found[next], !delivery.fill});
            outcome_.warm_bytes = delivery.warm_bytes;
        }
    }
    held_.service_fill = std::move(delivery.fill);
    if (!planner_.facts().free_descriptors.empty() || !order.growth.empty()) {
        held_.inheritance.hold(std::move(delivery.lifelines));
    }
}

void Launch::fill() {
    const bool delivered = !held_.backings.empty();
    for (const auto& item : plan_.backends) {
        if (item.action == plan::Action::fill && !(item.supplied && delivered)) {
            held_.backings.push_back(open_backing(item));
        }
    }
    fill_backings(held_.backings, plan_.crews, [&](const auto& progress) { show(progress); });
    if (grows_by_filling_) {
        held_.inheritance.held.push_back(held_.growth->commit());
        grows_by_filling_ = false;
    }
    std::ranges::for_each(held_.backings, complete_backing);
    outcome_.phases.end("fill");
}

void Launch::verify() {
    for (const Backing& backing : held_.backings) {
        if (backing.is_full) {
            outcome_.placement[backing.item->backend.id] = backing.found;
            if (auto warning = misplacement(*backing.item, backing.found)) {
                plan_.warnings.push_back(std::move(*warning));
            }
        }
    }
}

void Launch::guard_reservations() {
    held_.inheritance.hold(launch::guard_reservations(held_.backings, guest_));
}

void Launch::start_pinner() {
    // The pinner's monitor is the one of these files that a plan can do without.
    for (const auto& file : plan_.files) {
        held_.inheritance.numbered[file.fd] = make_text_file(file.text);
    }
    if (plan_.monitor_fd < 0) {
        return;
    }
    prealloc::CpuClaims* claims = planner_.claims();
    held_.inheritance.numbered[plan_.monitor_fd] =
        launch::start_pinner(plan_, guest_, planner_.facts().host, claims);
    // Even with no CPU claimed yet: the pinner may claim some once it has seen QEMU's vCPUs.
    if (claims != nullptr && settings_.dedicates_cpus()) {
        held_.inheritance.held.emplace_back(::fcntl(claims->descriptor(), F_DUPFD_CLOEXEC, 0));
    }
}

void Launch::start_filler() {
    outcome_.phases.end("handover");
    auto* service = held_.service_fill ? &*held_.service_fill : nullptr;
    StartedFiller filler =
        launch::start_filler(held_.backings, guest_, service, observer_, outcome_);
    held_.inheritance.hold(std::move(filler.for_qemu));
    held_.inheritance.until_exec = std::move(filler.until_exec);
}

void Launch::hand_over() {
    for (Backing& backing : held_.backings) {
        if (backing.item->is_handed_over()) {
            held_.inheritance.numbered[backing.item->fd] = std::move(backing.file);
        }
    }
    try {
        if (plan_.qemu_takes_pages &&
            plan::has_room_for_helpers({guest_, planner_.facts(), settings_})) {
            hold_lock_for_qemu(lock_, plan_.qemu_demand(), plan_.argv);
        }
    } catch (const prealloc::Error& error) {
        warn({Kind::no_lock_for_qemu, {error.what()}});
    }
    outcome_.phases.end("handover");
}

} // namespace launch
