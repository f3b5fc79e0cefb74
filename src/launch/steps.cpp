#include "launch/steps.hpp"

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
        warnings_.push_back(std::move(notice));
    }
}

void Launch::show(const prealloc::FillProgress& progress) {
    std::uint64_t done = pages_in_pools(plan_.growth);
    for (const auto& [node, state] : progress) {
        done += state.done_bytes;
    }
    lock_.show_progress(done);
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
    try {
        if (!plan_.growth.empty() && !planner_.service_grows()) {
            held_.inheritance.held.push_back(launch::grow_pools(plan_.growth, lock_));
        }
        return std::nullopt;
    } catch (const prealloc::Error& error) {
        return Setback{Cause::growth_failed, error.what()};
    }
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
            held_.backings.push_back(
                {&item, std::move(delivery->files[next]), false, delivery->found[next]});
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
        std::for_each(held_.backings.begin(), held_.backings.end(), complete_backing);
        return std::nullopt;
    } catch (const prealloc::OutOfPages& error) {
        return Setback{Cause::pages_short, error.what()};
    } catch (const prealloc::Error& error) {
        return Setback{Cause::fill_failed, error.what()};
    }
}

Launch::Result Launch::guard_reservations() {
    try {
        held_.inheritance.hold(launch::guard_reservations(held_.backings, guest_));
        return std::nullopt;
    } catch (const prealloc::Error& error) {
        return Setback{Cause::guard_failed, error.what()};
    }
}

Launch::Result Launch::hand_over() {
    for (Backing& backing : held_.backings) {
        outcome_.placement[backing.item->backend.id] = backing.found;
        if (auto warning = misplacement(backing)) {
            plan_.warnings.push_back(std::move(*warning));
        }
        if (backing.item->is_handed_over()) {
            held_.inheritance.numbered[backing.item->fd] = std::move(backing.file);
        }
    }
    try {
        for (const auto& file : plan_.files) {
            held_.inheritance.numbered[file.fd] = make_text_file(file.text);
        }
        return std::nullopt;
    } catch (
        const prealloc::Error& error) { // the pinner's monitor is the one file that we can spare
        return Setback{Cause::pinner_failed, error.what()};
    }
}

Launch::Result Launch::start_helpers() {
    prealloc::CpuClaims* claims = planner_.claims();
    try {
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
    try {
        if (plan_.qemu_takes_pages &&
            plan::has_room_for_helpers({guest_, planner_.facts(), settings_})) {
            hold_lock_for_qemu(lock_, plan_.qemu_demand(), plan_.argv);
        }
    } catch (const prealloc::Error& error) {
        warn({Kind::no_lock_for_qemu, {error.what()}});
    }
    return std::nullopt;
}

} // namespace launch
