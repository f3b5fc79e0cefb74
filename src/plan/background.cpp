// In a background fill the guest may touch a page first, and QEMU's own policy then places it. So
// that policy must put it where the plan does, and must not be `bind`: the kernel's reservation is
// host-wide, and under `bind` a touch on a node that a stranger has emptied kills the guest.
// `preferred` on one node and `interleave` over several do both.

#include "plan/extents.hpp"
#include "plan/headroom.hpp"
#include "plan/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Policy;

std::string why_not_this_guest(const Inputs& inputs) {
    const qemu::Guest& guest = inputs.guest;
    const Facts& facts = inputs.facts;
    if (guest.pins_for_dma) {
        return "VFIO pins all RAM before the guest runs";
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
    if (facts.failed.reservation) {
        return "its pages cannot be reserved";
    }
    if (facts.restrictions.spare_threads <
        threads_under_load(guest) + most_helper_tasks + most_filler_threads(inputs)) {
        return "the limit on processes leaves no room for the filler";
    }
    return facts.failed.background;
}

std::string why_not_this_backend(const Facts& facts, const BackendPlan& item) {
    const IdSet nodes = prealloc::nodes_of(item.shares);
    if (item.page_size == 0) {
        return "ordinary RAM is not handed over";
    }
    if (!item.is_handed_over()) {
        return item.action == Action::fill ? "others may open a named file"
                                           : "it is not handed over";
    }
    if (item.overcommits || nodes.empty()) {
        return "overcommitted pages cannot be reserved on their nodes";
    }
    if (item.shares != interleaved_counts(item.pages(), nodes)) {
        return "no policy would keep its uneven shares of several nodes";
    }
    if (facts.host.memory_nodes().size() > 1 &&
        (!facts.restrictions.may_bind_memory || nodes.ids().back() >= qemu::host_node_limit)) {
        return "QEMU cannot be told its nodes";
    }
    // Stock is laid out in one piece for each node, and half of it would be lost to interleaving.
    const PoolPages& pool = facts.ledger.pools.at(item.page_size);
    if (item.supplied && nodes.size() > 1 && item.binding.mode != Policy::interleave &&
        std::all_of(item.shares.begin(), item.shares.end(), [&](const auto& share) {
            return pool.on(share.first).stock >= share.second;
        })) {
        return "the service has it in stock";
    }
    return {};
}

void move_to_background(const prealloc::Host& host, BackendPlan& item) {
    const IdSet nodes = prealloc::nodes_of(item.shares);
    item.in_background = true;
    item.reserves = true;
    item.spill_nodes = host.self.allowed_nodes;
    if (host.memory_nodes().size() > 1) {
        item.touch_policy = {nodes.size() == 1 ? Policy::preferred : Policy::interleave, nodes};
        item.extents = lay_out(item, nodes);
    }
}

} // namespace

void choose_background(const Inputs& inputs, Plan& plan) {
    if (!inputs.settings.background_fill) {
        return;
    }
    const std::string for_all = why_not_this_guest(inputs);
    for (BackendPlan& item : plan.backends) {
        if (item.action == Action::leave || !plan.problems.empty()) {
            continue;
        }
        item.why_foreground = item.page_size == 0 || for_all.empty()
                                  ? why_not_this_backend(inputs.facts, item)
                                  : for_all;
        if (item.why_foreground.empty()) {
            move_to_background(inputs.facts.host, item);
        }
        item.reason += item.in_background ? ", and filled in the background"
                                          : "; not in the background, as " + item.why_foreground;
    }
    plan.added_threads += plan.fills_in_background() ? most_filler_threads(inputs) : 0;
}

} // namespace plan
