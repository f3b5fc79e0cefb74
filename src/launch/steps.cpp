#include "launch/steps.hpp"

#include "launch/filler.hpp"
#include "launch/lock_holder.hpp"
#include "launch/pinner.hpp"
#include "launch/pool_keeper.hpp"
#include "launch/reservation_guard.hpp"
#include "plan/headroom.hpp"

#include <fcntl.h>

#include <algorithm>
#include <utility>

namespace launch {

using Cause = Setback::Cause;
using plan::Kind;

void Launch::warn(plan::Notice notice) {
    if (std::find(warnings_.begin(), warnings_.end(), notice) == warnings_.end()) {
        plan_.warnings.push_back(notice);
        warnings_.push_back(std::move(notice));
    }
}

void Launch::show(const prealloc::FillProgress& progress) {
    lock_.show_progress(pages_in_pools(plan_.growth) + done_bytes(progress));
    observer_.progress(progress);
}

Launch::Result Launch::claim_cpus() {
    prealloc::CpuClaims* claims = planner_.claims();
    // After a cpr-exec, vCPUs that were hot-plugged come back too, so no claim is given up yet.
    const auto wanted = plan_.pins.dedicated | planner_.facts().adopted_cpus;
    try {
        if (claims == nullptr && !wanted.empty()) {
            throw prealloc::Error("cannot open the register of dedicated CPUs");
        }
        if (claims != nullptr && claims->held() != wanted && !claims->try_hold(wanted)) {
            return Setback{Cause::cpus_taken};
        }
    } catch (const prealloc::Error& error) {
        warn({Kind::claims_unavailable, {error.what()}});
    }
    return std::nullopt;
}

Launch::Result Launch::grow_pools() {
    if (plan_.growth.empty() || planner_.service_grows()) {
        return std::nullopt;
    }
    // Overcommit is host-wide, so it is raised only by a helper that is sure to lower it again.
    const plan::Facts& facts = planner_.facts();
    const bool by_filling = plan_.may_grow_by_filling() && !facts.has_service &&
                            !facts.failed.parallel_growth &&
                            facts.restrictions.helpers_die_with.empty();
    try {
        if (by_filling) {
            held_.growth = std::make_unique<GrowthByFilling>(plan_.growth, lock_);
            for (auto& item : plan_.backends) {
                item.reserves = false;
            }
        } else {
            held_.inheritance.held.push_back(launch::grow_pools(plan_.growth, lock_));
        }
    } catch (const prealloc::Error& error) {
        return Setback{by_filling ? Cause::parallel_growth_failed : Cause::growth_failed,
                       error.what()};
    }
    outcome_.phases.end("grow");
    return std::nullopt;
}

Launch::Result Launch::take_from_service() {
    if (!service_.is_open() || plan_.pools().empty()) {
        service_.let_go();
        return std::nullopt;
    }
    Order order = order_for(plan_, guest_, settings_);
    order.growth = planner_.service_grows() ? plan_.growth : prealloc::PoolCounts{};
    std::optional<Delivery> delivery;
    try {
        observer_.progress({});
        delivery = service_.order(order, [&](const auto& progress) { show(progress); });
    } catch (const CannotGrow& error) {
        return Setback{Cause::growth_failed, error.what()};
    } catch (const prealloc::OutOfPages& error) {
        return Setback{Cause::pages_short, error.what()};
    }
    if (!delivery) {
        return Setback{Cause::service_lost};
    }
    for (const auto& item : plan_.backends) {
        if (const auto next = held_.backings.size();
            item.supplied && next < delivery->files.size()) {
            held_.backings.push_back({&item, std::move(delivery->files[next]), false,
                                      delivery->found[next], !delivery->is_unfilled});
            outcome_.warm_bytes = delivery->warm_bytes;
        }
    }
    if (!planner_.facts().free_descriptors.empty() || !order.growth.empty()) {
        held_.inheritance.hold(std::move(delivery->lifelines));
    }
    return std::nullopt;
}

Launch::Result Launch::fill() {
    const bool delivered = !held_.backings.empty();
    try {
        for (const auto& item : plan_.backends) {
            if (item.action == plan::Action::fill && !(item.supplied && delivered)) {
                held_.backings.push_back(open_backing(item));
            }
        }
        fill_backings(held_.backings, plan_.crews, [&](const auto& progress) { show(progress); });
        if (held_.growth) {
            held_.inheritance.held.push_back(held_.growth->commit());
        }
        std::for_each(held_.backings.begin(), held_.backings.end(), complete_backing);
        outcome_.phases.end("fill");
        return std::nullopt;
    } catch (const prealloc::OutOfPages& error) {
        return Setback{held_.growth ? Cause::parallel_growth_failed : Cause::pages_short,
                       error.what()};
    } catch (const prealloc::Error& error) {
        return Setback{held_.growth ? Cause::parallel_growth_failed : Cause::fill_failed,
                       error.what()};
    }
}

Launch::Result Launch::verify() {
    for (const Backing& backing : held_.backings) {
        if (backing.is_full) {
            outcome_.placement[backing.item->backend.id] = backing.found;
        }
        if (auto warning =
                backing.is_full ? misplacement(*backing.item, backing.found) : std::nullopt) {
            plan_.warnings.push_back(std::move(*warning));
        }
    }
    return std::nullopt;
}

Launch::Result Launch::guard_reservations() {
    try {
        held_.inheritance.hold(launch::guard_reservations(held_.backings, guest_));
        return std::nullopt;
    } catch (const prealloc::Error& error) {
        return Setback{Cause::guard_failed, error.what()};
    }
}

Launch::Result Launch::start_helpers() {
    prealloc::CpuClaims* claims = planner_.claims();
    try { // the pinner's monitor is the one of these files that a plan can do without
        for (const auto& file : plan_.files) {
            held_.inheritance.numbered[file.fd] = make_text_file(file.text);
        }
        if (plan_.monitor_fd >= 0) {
            held_.inheritance.numbered[plan_.monitor_fd] =
                start_pinner(plan_, guest_, planner_.facts().host, claims);
        }
    } catch (const prealloc::Error& error) {
        return Setback{Cause::pinner_failed, error.what()};
    }
    // Even with no CPU claimed yet: the pinner may claim some once it has seen QEMU's vCPUs.
    if (claims != nullptr && plan_.monitor_fd >= 0 && settings_.dedicates_cpus()) {
        held_.inheritance.held.emplace_back(::fcntl(claims->descriptor(), F_DUPFD_CLOEXEC, 0));
    }
    return std::nullopt;
}

Launch::Result Launch::start_filler() {
    outcome_.phases.end("handover");
    try {
        StartedFiller filler =
            launch::start_filler(held_.backings, guest_, service_.client(), observer_, outcome_);
        held_.inheritance.hold(std::move(filler.for_qemu));
        held_.inheritance.until_exec = std::move(filler.until_exec);
        return std::nullopt;
    } catch (const prealloc::Error& error) {
        return Setback{Cause::filler_failed, error.what()};
    }
}

Launch::Result Launch::hand_over() {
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
    return std::nullopt;
}

} // namespace launch
