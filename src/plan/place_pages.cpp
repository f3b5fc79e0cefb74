// Backends draw on one budget per page size, those with the least choice first. One that does not
// fit takes nothing.

#include "plan/draw.hpp"
#include "plan/extents.hpp"
#include "plan/steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace plan {
namespace {

using prealloc::Policy;
using prealloc::total_pages;

/// A backend that we leave, but whose pages others must not take, or must be made room for.
bool competes(const Inputs& inputs, const BackendPlan& item) {
    return item.backend.reserve && !inputs.facts.is_running &&
           (item.preallocates || inputs.settings.grow_pool || inputs.settings.hugepages != 0 ||
            inputs.facts.has_supplier);
}

void report_shortage(const Inputs& inputs, const std::string& shortage, bool host_is_short,
                     BackendPlan& item, Plan& plan) {
    const bool is_moving =
        std::any_of(plan.backends.begin(), plan.backends.end(), [&](const BackendPlan& other) {
            return other.moved_to_hugepages && other.page_size == item.page_size;
        });
    if (item.action == Action::leave) {
        // A guest that CPR takes over brings its pages along.
        if (inputs.guest.untouchable.empty() && (item.preallocates || is_moving)) {
            (is_moving && host_is_short ? plan.problems : plan.warnings)
                .push_back("QEMU takes pages too: " + shortage);
        }
    } else if (item.must_fit() || (item.preallocates && host_is_short)) {
        plan.problems.push_back(shortage);
    } else {
        item.action = Action::leave;
        item.supplied = false;
        item.reason = "it does not fit, and no preallocation is asked for";
        plan.warnings.push_back("not filling: " + shortage);
    }
}

std::vector<std::size_t> placing_order(const Inputs& inputs, const Plan& plan,
                                       std::uint64_t page_size) {
    std::vector<std::size_t> order;
    for (std::size_t index = 0; index < plan.backends.size(); ++index) {
        const BackendPlan& item = plan.backends[index];
        if (item.page_size == page_size &&
            (item.action != Action::leave || competes(inputs, item))) {
            order.push_back(index);
        }
    }
    const auto freedom = [&](std::size_t index) {
        const BackendPlan& item = plan.backends[index];
        const Policy mode = item.binding.mode;
        return std::tuple(!item.must_fit(), mode != Policy::bind, mode == Policy::none,
                          item.binding.nodes.size(),
                          item.backend.use != qemu::Backend::Use::boot_ram);
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](auto left, auto right) { return freedom(left) < freedom(right); });
    return order;
}

void warn_of_spill(const BackendPlan& item, const IdSet& nodes, Plan& plan) {
    const bool interleaved = item.binding.mode == Policy::interleave;
    if (!interleaved && item.binding.mode != Policy::preferred) {
        return;
    }
    PageCounts spilled = item.shares;
    take_from(spilled, interleaved ? interleaved_counts(item.pages() - item.present_pages, nodes)
                                   : only(item.shares, nodes));
    if (total_pages(spilled) > 0) {
        plan.warnings.push_back(fmt::format(
            "backend {} has policy={} on {}, which is short: {} of its {} pages go to {}",
            item.backend.id, prealloc::policy_name(item.binding.mode),
            prealloc::name_ids("node", nodes), total_pages(spilled), item.pages(),
            prealloc::name_ids("node", prealloc::nodes_of(spilled))));
    }
}

void add_to_appetite(const BackendPlan& item, Appetite& appetite) {
    const auto bytes = total_pages(item.shares) * item.page_size;
    if (item.action == Action::delegate || (item.action == Action::leave && item.preallocates)) {
        appetite.filled_bytes += bytes;
    } else if (item.action == Action::leave) {
        appetite.reserved_bytes += bytes;
    }
}

/// RAM with `reserve=off` lives on what is free when the guest touches it, so stock must give way.
void leave_rest_to_unreserved(const Inputs& inputs, std::uint64_t page_size, Budget& budget,
                              Plan& plan) {
    for (const BackendPlan& item : plan.backends) {
        if (item.page_size == page_size && !item.backend.reserve && item.backend.is_guest_ram()) {
            for (const auto& [node, pages] : budget.take_evenly(
                     item.pages() - item.present_pages, usable_nodes(item, inputs.facts.host))) {
                plan.left_to_qemu[{page_size, node}] += pages;
            }
        }
    }
}

void place_one_size(const Inputs& inputs, const Cure& cure, std::uint64_t page_size, Plan& plan) {
    Budget budget(inputs, page_size);
    const auto order = placing_order(inputs, plan, page_size);
    for (const auto index : order) {
        BackendPlan& item = plan.backends[index];
        Budget trial = budget;
        const std::string shortage = draw_pages(inputs, cure, plan.backends, index, trial);
        if (shortage.empty()) {
            budget = std::move(trial);
            continue;
        }
        item.shares.clear();
        item.spill_nodes = {};
        report_shortage(inputs, shortage,
                        item.store != Store::named_file &&
                            item.pages() > budget.unreserved + budget.overcommit,
                        item, plan);
    }
    for (const auto& moved : budget.movable) {
        plan.backends[moved.backend].shares = only(moved.pages, prealloc::nodes_of(moved.pages));
    }
    for (const auto index : order) {
        BackendPlan& item = plan.backends[index];
        add_to_appetite(item, plan.appetite);
        if (item.action == Action::leave) {
            for (const auto& [node, pages] : std::exchange(item.shares, {})) {
                plan.left_to_qemu[{page_size, node}] += pages;
            }
        } else if (!item.spill_nodes.empty()) {
            const IdSet nodes = usable_nodes(item, inputs.facts.host);
            item.extents = lay_out(item, nodes);
            warn_of_spill(item, nodes, plan);
        }
    }
    if (inputs.facts.has_supplier) {
        leave_rest_to_unreserved(inputs, page_size, budget, plan);
    }
    for (const auto& [node, pages] : budget.grown) {
        plan.growth[{page_size, node}] = pages;
    }
}

Plan placed(const Inputs& inputs, const Cure& cure, Plan plan) {
    for (const auto page_size : inputs.facts.host.page_sizes()) {
        place_one_size(inputs, cure, page_size, plan);
    }
    return plan;
}

} // namespace

void place_pages(const Inputs& inputs, Plan& plan) {
    Plan result = placed(inputs, {}, plan);
    const bool has_news = result.problems != plan.problems || result.warnings != plan.warnings;
    if (has_news && !inputs.settings.grow_pool) {
        // What --grow-pool would add is the remedy for the whole guest, not for one backend.
        Settings growing = inputs.settings;
        growing.grow_pool = true;
        result =
            placed(inputs, placed({inputs.guest, inputs.facts, growing}, {}, plan).growth, plan);
    }
    plan = std::move(result);
}

} // namespace plan
