// In a background fill the guest may touch a hugepage first, and QEMU's own policy then places it.
// So that policy must put it where the plan does, and must not be `bind`: the kernel's reservation
// is host-wide, and under `bind` a touch on a node that a stranger has emptied kills the guest.
// `preferred` on one node and `interleave` over several do both.
#include "plan/memory/extents.hpp"
#include "plan/memory/steps.hpp"
#include "plan/model/task_limits.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace plan {
namespace {

using prealloc::Policy;

std::string why_not_this_guest(const Inputs& inputs) {
    const qemu::Guest& guest = inputs.guest;
    const Facts& facts = inputs.facts;
    if (std::string why = why_no_background(guest); !why.empty()) {
        return why;
    }
    if (facts.restrictions.spare_threads <
        threads_under_load(guest) + most_helper_tasks + most_filler_threads(inputs)) {
        return "the limit on processes leaves no room for the workers";
    }
    const std::string why = why_not_in_place(inputs);
    return why.empty() ? facts.restrictions.why_out_of_reach : why;
}

IdSet nodes_in(const BackendPlan& item) {
    IdSet nodes;
    for (const auto& extent : item.extents) {
        nodes.insert(extent.node);
    }
    return nodes;
}

/// Ordinary RAM keeps its own: a node that is dry spills or reclaims, and the fill moves strays.
bool needs_policy(const prealloc::Host& host, const BackendPlan& item) {
    return host.memory_nodes().size() > 1 && item.page_size != 0;
}

PageCounts even_shares(const BackendPlan& item) {
    const auto units = prealloc::pages_for(item.backend.size, item.extent_unit);
    return interleaved_counts(units - item.present_pages, nodes_in(item));
}

std::string why_not_this_backend(const Inputs& inputs, const BackendPlan& item) {
    const Facts& facts = inputs.facts;

    if (item.overcommits) {
        return "overcommitted pages cannot be reserved on their nodes";
    }
    if (std::ranges::any_of(facts.ledger.cgroup_limits, [&](const auto& limit) {
            return limit.page_size == item.page_size && !limit.reserved_bytes;
        })) {
        return "its pages cannot be reserved under the cgroup's limit";
    }
    if (item.page_size != 0 && item.shares.empty()) {
        return "its file is full";
    }
    if (item.supplied && std::ranges::all_of(item.shares, [&](const auto& share) {
            return facts.ledger.pools.at(item.page_size).on(share.first).stock >= share.second;
        })) {
        return "the service has it in stock";
    }
    if (!needs_policy(facts.host, item)) {
        return {};
    }
    if (item.shares != even_shares(item)) {
        return "no policy would keep its uneven shares of several nodes";
    }
    if (!facts.restrictions.may_bind_memory ||
        nodes_in(item).ids().back() >= qemu::host_node_limit) {
        return "QEMU cannot be told its nodes";
    }
    return {};
}

void move_to_background(const prealloc::Host& host, BackendPlan& item) {
    if (!item.is_in_place()) {
        item.reason = "shared hugepages, filled in place";
    }
    item.method = Method::in_place;
    item.in_background = true;
    item.supplied = false;
    item.spill_nodes = item.page_size != 0 ? host.self.allowed_nodes : item.spill_nodes;
    if (const IdSet nodes = nodes_in(item); needs_policy(host, item)) {
        item.touch_policy = {nodes.size() == 1 ? Policy::preferred : Policy::interleave, nodes};
        item.extents = lay_out(item, even_shares(item), nodes);
    }
}

} // namespace

std::string why_no_background(const qemu::Guest& guest) {
    if (guest.pins_for_dma) {
        return fmt::format("{} pins all RAM before the guest runs", guest.devices.what_pins());
    }
    if (guest.locks_memory) {
        return "mem-lock faults in all RAM before the guest runs";
    }

    if (guest.line.has("incoming")) {
        return "that would break a postcopy under -incoming";
    }
    if (guest.devices.reports_free_pages) {
        return "that would undo free page reporting";
    }
    return {};
}

void choose_background(const Inputs& inputs, Plan& plan) {
    if (!inputs.settings.background_fill) {
        return;
    }
    const std::string for_all = why_not_this_guest(inputs);
    for (BackendPlan& item : plan.backends) {
        if (item.action != Action::fill || !plan.problems.empty()) {
            continue;
        }
        item.why_foreground = for_all.empty() ? why_not_this_backend(inputs, item) : for_all;
        if (item.why_foreground.empty()) {
            move_to_background(inputs.facts.host, item);
        }
        item.reason += item.in_background ? " and in the background"
                                          : "; not in the background, as " + item.why_foreground;
    }
    plan.added_threads += plan.fills_in_background() ? most_filler_threads(inputs) : 0;
}

} // namespace plan
