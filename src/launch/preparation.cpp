#include "launch/preparation.hpp"

#include "launch/companion.hpp"
#include "launch/page_holders.hpp"
#include "launch/pool_keeper.hpp"
#include "launch/reading.hpp"
#include "launch/reservation_guard.hpp"
#include "plan/headroom.hpp"
#include "prealloc/error.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace launch {

namespace {

Order order_of(const plan::Plan& plan, const qemu::Guest& guest, const plan::Settings& settings) {
    Order order{guest.name,      {}, plan.left_to_qemu, {}, plan.pins.dedicated, settings.fill_cpus,
                settings.threads};
    for (const auto& item : plan.backends) {
        if (item.supplied) {
            order.files.push_back(fill_job(item, -1));
        }
        for (const auto& [node, pages] : item.supplied ? prealloc::PageCounts{} : item.shares) {
            order.room[{item.page_size, node}] += pages;
        }
    }
    return order;
}

} // namespace

Preparation::Preparation(const qemu::Guest& guest, const plan::Settings& settings,
                         const std::string& program, Supplier* supplier, Observer& observer,
                         Outcome& outcome)
    : guest_(guest), settings_(settings), observer_(observer), outcome_(outcome),
      plan_(outcome.plan), planner_(guest, settings, program, supplier) {}

Inheritance Preparation::run() {
    constexpr int attempts = 1000; // all but a few are CPU claims lost to other launches
    for (int attempt = 0; attempt < attempts; ++attempt) {
        plan_ = planner_.make_plan();
        outcome_.phases.end("plan");
        outcome_.placement.clear();
        outcome_.warm_bytes.reset();
        Inheritance inheritance;
        const bool is_final = plan_.problems.empty()
                                  ? lock_pools() && settle_stock() && claim_cpus() &&
                                        grow(inheritance) && fill(inheritance) &&
                                        start_helpers(inheritance)
                                  : !(wait_out_shortage() || planner_.supply().wait_out_shortage());
        if (is_final) {
            plan_.warnings.insert(plan_.warnings.end(), warnings_.begin(), warnings_.end());
            return inheritance;
        }
        planner_.refresh();
    }
    throw prealloc::Error("the host keeps changing under the plan");
}

bool Preparation::supplier_grows() {
    return planner_.supply().is_open() &&
           (::geteuid() != 0 || !planner_.facts().restrictions.helpers_die_with.empty());
}

/// The pages may also have come back since the pools were read, so the plan is made once more.
bool Preparation::wait_out_shortage() {
    if (std::exchange(has_waited_for_pages_, true)) {
        return false;
    }
    wait_for_returning_pages();
    return true;
}

bool Preparation::lock_pools() {
    std::set<prealloc::PoolId> pools = plan_.pools();
    if (lock_.covers(pools)) {
        return true;
    }
    // If the plan comes back to a pool that it had left, hold them all, or it may never settle.
    const auto known = ever_locked_.size();
    ever_locked_.insert(pools.begin(), pools.end());
    lock_ = {};
    lock_ = prealloc::PoolLock(ever_locked_.size() == known ? ever_locked_ : pools);
    if (!lock_.warning().empty()) {
        warnings_.insert(lock_.warning());
    }
    outcome_.phases.end("lock");
    return false;
}

bool Preparation::settle_stock() {
    return plan_.pools().empty() || !planner_.supply().halt_staging();
}

bool Preparation::claim_cpus() {
    prealloc::CpuClaims* claims = planner_.claims();
    try {
        if (claims == nullptr && !plan_.pins.dedicated.empty()) {
            throw prealloc::Error("cannot open the register of dedicated CPUs");
        }
        // Under cpr-exec, vCPUs that were hot-plugged come back too, so no claim is given up yet.
        return claims == nullptr ||
               (claims->held().includes(plan_.pins.dedicated) &&
                (is_cpr_exec() || claims->held() == plan_.pins.dedicated)) ||
               claims->try_hold(plan_.pins.dedicated);
    } catch (const prealloc::Error& error) {
        warnings_.insert(std::string(error.what()) + "; other guests may be given the same CPUs");
        return true;
    }
}

bool Preparation::grow(Inheritance& inheritance) {
    if (plan_.growth.empty() || supplier_grows()) {
        return true;
    }
    try {
        inheritance.held.push_back(grow_pools(plan_.growth, lock_));
    } catch (const prealloc::Error& error) {
        setbacks().cannot_grow = error.what();
    }
    outcome_.phases.end("grow");
    return setbacks().cannot_grow.empty();
}

bool Preparation::order(std::vector<Backing>& backings, Inheritance& inheritance) {
    if (!planner_.supply().is_open() || plan_.pools().empty()) {
        return true;
    }
    Order order = order_of(plan_, guest_, settings_);
    order.growth = supplier_grows() ? plan_.growth : prealloc::PoolCounts{};
    observer_.progress({});
    auto delivery =
        planner_.supply().order(order, [&](const auto& progress) { observer_.progress(progress); });
    if (!delivery) {
        return false;
    }
    for (const auto& item : plan_.backends) {
        if (const auto next = backings.size(); item.supplied && next < delivery->files.size()) {
            backings.push_back(
                {&item, std::move(delivery->files[next]), false, delivery->found[next]});
            outcome_.warm_bytes = delivery->warm_bytes;
        }
    }
    if (!planner_.facts().free_descriptors.empty() || !order.growth.empty()) {
        std::move(delivery->lifelines.begin(), delivery->lifelines.end(),
                  std::back_inserter(inheritance.held));
    }
    return true;
}

bool Preparation::fill(Inheritance& inheritance) {
    bool filled = false;
    try {
        std::vector<Backing> backings;
        if (order(backings, inheritance)) {
            const bool delivered = !backings.empty();
            for (const auto& item : plan_.backends) {
                if (item.action == plan::Action::fill && !(item.supplied && delivered)) {
                    backings.push_back(open_backing(item));
                }
            }
            fill_backings(backings, plan_.crews, observer_);
            filled = guard(backings, inheritance);
            if (filled) {
                keep(std::move(backings), inheritance);
            }
        }
    } catch (const CannotGrow& error) {
        setbacks().cannot_grow = error.what();
    } catch (const prealloc::OutOfPages& error) {
        // The first time, a more careful plan says what is short. If nothing is, QEMU may try.
        if (std::exchange(setbacks().kernel_refused, true)) {
            setbacks().cannot_fill = error.what();
        }
    } catch (const prealloc::Error& error) {
        setbacks().cannot_fill = error.what();
    }
    outcome_.phases.end("fill");
    return filled;
}

bool Preparation::guard(const std::vector<Backing>& backings, Inheritance& inheritance) {
    try {
        for (auto& file : guard_reservations(backings, guest_)) {
            inheritance.held.push_back(std::move(file));
        }
        return true;
    } catch (const prealloc::Error& error) {
        setbacks().cannot_guard = error.what();
        return false;
    }
}

void Preparation::keep(std::vector<Backing> backings, Inheritance& inheritance) {
    for (Backing& backing : backings) {
        complete_backing(backing);
        outcome_.placement[backing.item->backend.id] = backing.found;
        if (auto warning = misplacement(backing); !warning.empty()) {
            plan_.warnings.push_back(std::move(warning));
        }
        if (backing.item->is_handed_over()) {
            inheritance.numbered[backing.item->fd] = std::move(backing.file);
        }
    }
}

bool Preparation::start_helpers(Inheritance& inheritance) {
    try {
        for (const auto& file : plan_.files) {
            inheritance.numbered[file.fd] = make_text_file(file.text);
        }
        if (plan_.monitor_fd >= 0) {
            inheritance.numbered[plan_.monitor_fd] =
                start_companion(plan_, guest_, planner_.facts().host, planner_.claims());
        }
    } catch (const prealloc::Error&) {
        if (plan_.monitor_fd < 0) {
            throw;
        }
        setbacks().no_companion = true;
        return false;
    }
    try {
        if (plan::has_room_for_helpers({guest_, planner_.facts(), settings_})) {
            hold_lock_for_qemu(plan_.appetite, lock_, guest_.user);
        }
    } catch (const prealloc::Error& error) {
        warnings_.insert(std::string(error.what()) + "; QEMU fills without the lock");
    }
    // Even with no CPU claimed yet: the pinner may claim some once it has seen QEMU's vCPUs.
    if (const auto* claims = planner_.claims();
        claims != nullptr && plan_.monitor_fd >= 0 && settings_.dedicates_cpus()) {
        inheritance.held.emplace_back(::fcntl(claims->descriptor(), F_DUPFD_CLOEXEC, 0));
    }
    outcome_.phases.end("handover");
    return true;
}

} // namespace launch
