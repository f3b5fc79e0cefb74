#include "plan/make_plan.hpp"

#include "plan/cpus/steps.hpp"
#include "plan/memory/steps.hpp"
#include "plan/steps.hpp"

namespace plan {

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
    choose_homes(inputs, plan);
    place_pages(inputs, plan);
    check_residency(inputs, plan);
    place_ordinary_memory(inputs, plan);
    choose_page_sizes(inputs, plan);
    check_intent(inputs, plan);
    plan_pins(inputs, plan);
    advise_on_distance(inputs, plan);
    note_warm_layout(inputs, plan);
    choose_background(inputs, plan);
    choose_crews(inputs, plan);
    write_arguments(inputs, plan);
    return plan;
}

Needs needs_of(const Inputs& inputs) {
    const prealloc::Host& host = inputs.facts.host;
    Plan actions;
    choose_actions(inputs, actions);
    Needs needs;
    bool is_bound = host.self.allowed_nodes != host.memory_nodes();
    for (const BackendPlan& item : actions.backends) {
        needs.pools.merge(pools_in_reach(inputs, item));
        needs.may_trace |=
            item.is_in_place() || (item.action == Action::fill && inputs.settings.background_fill);
        needs.may_fill_ordinary_ram |= item.is_in_place() && item.page_size == 0;
        needs.may_change_the_line |= item.action != Action::leave;
        is_bound |= item.binding.mode != prealloc::Policy::none;
    }
    needs.may_pin = inputs.settings.dedicates_cpus() || (is_bound && host.nodes.size() > 1) ||
                    !(inputs.facts.claimed_cpus | host.isolated_cpus).empty();
    needs.may_change_the_line |= needs.may_pin || inputs.settings.changes_the_guest();
    return needs;
}

Plan unchanged_plan(const qemu::Argv& argv, const std::string& why) {
    Plan plan;
    plan.argv = argv;
    plan.why_unchanged = why;
    plan.warnings.push_back(notice(Kind::unchanged, "starting QEMU unchanged: {}", why));
    return plan;
}

} // namespace plan
