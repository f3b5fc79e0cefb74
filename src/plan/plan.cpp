#include "plan/plan.hpp"

#include "plan/steps.hpp"

#include <algorithm>
#include <array>

namespace plan {

std::string_view action_name(Action action) {
    switch (action) {
    case Action::fill:
        return "fill";
    case Action::delegate:
        return "delegate";
    case Action::leave:
        break;
    }
    return "leave";
}

std::string_view method_name(Method method) {
    constexpr std::array names{"", "in-place", "handover", "named-file"};
    return names.at(static_cast<std::size_t>(method));
}

PageCounts BackendPlan::planned_pages(std::uint64_t base_page_size) const {
    if (page_size != 0) {
        return shares;
    }
    PageCounts counts;
    for (const auto& extent : extents) {
        counts[extent.node] += fill_job().bytes_in(extent) / base_page_size;
    }
    return counts;
}

std::set<prealloc::PoolId> Plan::pools() const {
    std::set<prealloc::PoolId> used;
    for (const BackendPlan& item : backends) {
        for (const int node : prealloc::nodes_of(item.shares)) {
            used.insert({item.page_size, node});
        }
    }
    for (const auto* counts : {&growth, &left_to_qemu}) {
        for (const auto& [pool, pages] : *counts) {
            used.insert(pool);
        }
    }
    return used;
}

QemuDemand Plan::qemu_demand() const {
    QemuDemand demand;
    for (const BackendPlan& item : backends) {
        const auto bytes = item.pages() * item.page_size;
        demand.mapped_bytes += bytes;
        const bool is_resident =
            item.is_in_place() ? !item.in_background
                               : item.backend.prealloc == true || item.action == Action::delegate;
        demand.resident_bytes += is_resident ? bytes : 0;
    }
    return demand;
}

prealloc::PoolCounts Plan::ordinary_pages(bool with_background) const {
    prealloc::PoolCounts pages;
    for (const BackendPlan& item : backends) {
        if (item.page_size == 0 && (with_background || !item.in_background)) {
            prealloc::add_pages(pages, base_page_size, item.planned_pages(base_page_size));
        }
    }
    return pages;
}

bool Plan::fills_in_background() const {
    return std::any_of(backends.begin(), backends.end(),
                       [](const BackendPlan& item) { return item.in_background; });
}

bool Plan::fills_in_place() const {
    return std::ranges::any_of(backends, &BackendPlan::is_in_place);
}

bool Plan::holds_qemu() const {
    return std::ranges::any_of(backends, [](const BackendPlan& item) {
        return item.is_in_place() && !item.in_background;
    });
}

Plan make_plan(const Inputs& inputs) {
    Plan plan;
    plan.argv = inputs.guest.line.argv;
    plan.base_page_size = inputs.facts.base_page_size;
    plan.devices = inputs.facts.devices;
    check_settings(inputs, plan);
    choose_actions(inputs, plan);
    if (!plan.problems.empty()) {
        return plan;
    }
    assign_nodes(inputs, plan);
    place_pages(inputs, plan);
    check_residency(inputs, plan);
    place_ordinary_memory(inputs, plan);
    check_page_sizes(inputs, plan);
    check_intent(inputs, plan);
    plan_pins(inputs, plan);
    follow_libvirts_pins(inputs, plan);
    note_warm_layout(inputs, plan);
    choose_background(inputs, plan);
    choose_crews(inputs, plan);
    write_arguments(inputs, plan);
    return plan;
}

Prospect prospect_of(const Inputs& inputs) {
    const prealloc::Host& host = inputs.facts.host;
    Plan actions;
    choose_actions(inputs, actions);
    Prospect prospect;
    bool is_bound = host.self.allowed_nodes != host.memory_nodes();
    for (const BackendPlan& item : actions.backends) {
        prospect.pools.merge(pools_in_reach(inputs, item));
        prospect.may_trace |=
            item.is_in_place() || (item.action == Action::fill && inputs.settings.background_fill);
        prospect.may_change_the_line |= item.action != Action::leave;
        is_bound |= item.binding.mode != prealloc::Policy::none;
    }
    prospect.may_pin = inputs.settings.dedicates_cpus() || (is_bound && host.nodes.size() > 1) ||
                       !(inputs.facts.claimed_cpus | host.isolated_cpus).empty();
    prospect.may_change_the_line |= prospect.may_pin || inputs.settings.changes_the_guest();
    return prospect;
}

Plan unchanged_plan(const qemu::Argv& argv, const std::string& why) {
    Plan plan;
    plan.argv = argv;
    plan.warnings.push_back({Kind::unchanged, {why}});
    return plan;
}

} // namespace plan
