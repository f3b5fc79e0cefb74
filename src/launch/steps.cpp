#include "launch/steps.hpp"

#include "launch/companion.hpp"
#include "launch/lock_holder.hpp"
#include "launch/pool_keeper.hpp"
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
    held_.inheritance.held.push_back(launch::grow_pools(plan_.growth, lock_));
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
            held_.backings.push_back(
                {&item, std::move(delivery.files[next]), false, delivery.found[next], true});
            outcome_.warm_bytes = delivery.warm_bytes;
        }
    }
    if (!planner_.facts().free_descriptors.empty() || !order.growth.empty()) {
        held_.inheritance.hold(std::move(delivery.lifelines));
    }
}

void Launch::fill() {
    const bool delivered = !held_.backings.empty();
    for (const auto& item : plan_.backends) {
        if (item.action == plan::Action::fill && !item.is_in_place() &&
            !(item.supplied && delivered)) {
            held_.backings.push_back(open_backing(item));
        }
    }
    fill_backings(held_.backings, plan_.crews, [&](const auto& progress) { show(progress); });
    for (const Backing& backing : held_.backings) {
        complete_backing(backing);
        outcome_.placement[backing.item->backend.id] = backing.found;
        note_misplacement(*backing.item, backing.found, plan_);
    }
    outcome_.phases.end("fill");
}

void Launch::hand_over() {
    Inheritance& inheritance = held_.inheritance;
    for (Backing& backing : held_.backings) {
        if (backing.item->is_handed_over()) {
            inheritance.numbered[backing.item->fd] = std::move(backing.file);
        }
    }
    // The companion's monitor is the one of these files that a plan can do without.
    for (const auto& file : plan_.files) {
        inheritance.numbered[file.fd] = make_text_file(file.text);
    }
    // Even with no CPU claimed yet: the companion may claim some once it has seen QEMU's vCPUs.
    if (const auto* claims = planner_.claims();
        claims != nullptr && settings_.dedicates_cpus() && plan_.pins_vcpus()) {
        inheritance.held.emplace_back(::fcntl(claims->descriptor(), F_DUPFD_CLOEXEC, 0));
    }
    outcome_.phases.end("handover");
}

void Launch::start_companion() {
    const plan::Inputs inputs{guest_, planner_.facts(), settings_};
    if (plan_.monitor_fd >= 0) {
        launch::start_companion(
            {inputs, outcome_, observer_, lock_, planner_.claims(), service_.client},
            held_.inheritance);
    } else if (plan_.qemu_takes_pages && plan::has_room_for_helpers(inputs)) {
        try {
            hold_lock_for_qemu(lock_, plan_.qemu_demand(), plan_.argv);
        } catch (const prealloc::Error& error) {
            warn({Kind::no_lock_for_qemu, {error.what()}});
        }
    }
    outcome_.phases.end("handover");
}

} // namespace launch
