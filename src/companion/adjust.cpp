#include "companion/adjust.hpp"

#include "companion/room_watch.hpp"
#include "plan/cpus/steps.hpp"
#include "plan/memory/steps.hpp"
#include "prealloc/system/affinity.hpp"
#include "warm/client.hpp"

#include <algorithm>

namespace companion {
namespace {

void choose_crews_again(Start& start) {
    plan::Plan again = start.outcome.plan;
    again.crews.clear();
    plan::choose_crews(start.inputs(), again);
    start.outcome.plan.crews = std::move(again.crews);
}

} // namespace

void follow_qemu(Start& start, const QemuProcess& qemu) {
    plan::Plan& plan = start.outcome.plan;
    prealloc::Confinement& self = start.facts.host.self;
    if (start.facts.host.nodes.size() == 1) {
        return;
    }
    const prealloc::IdSet nodes =
        qemu.status().ids("Mems_allowed_list") & start.facts.host.memory_nodes();
    const bool has_moved = !nodes.empty() && nodes != self.allowed_nodes;
    self.allowed_nodes = has_moved ? nodes : self.allowed_nodes;
    start.facts.room = count_room(start.facts, qemu);
    if (!start.outcome.placement.empty() && !has_moved) { // some of the room has gone to this guest
        return;
    }
    prealloc::PageCounts lacking;
    for (plan::BackendPlan& item : plan.backends) {
        if (item.is_in_place() && !self.allowed_nodes.includes(prealloc::nodes_of(item.shares))) {
            throw prealloc::Error(
                "QEMU has been moved to a cpuset without the nodes of its hugepages");
        }
        item.spill_nodes = item.spill_nodes & self.allowed_nodes;
        plan::add_to(lacking, item.page_size == 0 ? item.planned_pages(plan.base_page_size)
                                                  : prealloc::PageCounts{});
    }
    plan::take_from(lacking,
                    start.facts.room.with_half_the_margins().in_pages_of(plan.base_page_size));
    if (!has_moved && prealloc::total_pages(lacking) == 0) {
        return;
    }
    plan::Plan again = plan;
    again.growth.clear(); // the pools have grown, and the new count reflects that
    if (has_moved && !start.settings.assigns_nodes()) {
        plan::choose_homes(start.inputs(), again);
    }
    plan::place_ordinary_memory(start.inputs(), again);
    std::ranges::copy(again.backends, plan.backends.begin());
    plan.warnings = again.warnings;
    choose_crews_again(start);
}

void borrow_cpus(Start& start) {
    plan::Plan& plan = start.outcome.plan;
    prealloc::Confinement& self = start.facts.host.self;
    const prealloc::IdSet& online = start.facts.host.online_cpus;
    if (!std::exchange(plan.borrows_cpus, false) || self.allowed_cpus == online) {
        return;
    }
    try {
        warm::Client(start.service_socket).leave_emulator_cgroup();
        self.allowed_cpus = self.cpu_mask = prealloc::reachable_cpus(online);
    } catch (const prealloc::Error& error) {
        plan.warnings.push_back(plan::notice("{}; going on without it", error.what()));
    }
    start.facts.has_service = false;
    choose_crews_again(start);
}

} // namespace companion
