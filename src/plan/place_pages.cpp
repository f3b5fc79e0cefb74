// Turns the guest's backends into demands on the ledger, and the answer into shares or refusals.

#include "plan/extents.hpp"
#include "plan/shortage.hpp"
#include "plan/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Policy;
using prealloc::total_pages;

/// A backend that we leave counts too, if others must not take its pages or stock must make way.
bool takes_pages(const Inputs& inputs, const BackendPlan& item) {
    const Facts& facts = inputs.facts;
    if (!facts.ledger.pools.contains(item.page_size) || facts.is_running) {
        return false;
    }
    if (!item.backend.reserve) { // it lives on what is free when the guest touches it
        return item.backend.is_guest_ram() && facts.may_have_stock;
    }
    return item.action != Action::leave || item.is_resident || inputs.settings.grow_pool ||
           inputs.settings.hugepages != 0 || facts.may_have_stock;
}

PageDemand demand_of(const Facts& facts, const Plan& plan, const BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    PageDemand demand{item.page_size, item.pages() - item.present_pages, item.binding};
    demand.need = item.must_fit() ? PageDemand::Need::certain : PageDemand::Need::optional;
    demand.need = backend.reserve ? demand.need : PageDemand::Need::leftover;
    demand.home = item.favoured_nodes;
    demand.favoured = facts.device_nodes_under(backend.guest_node);
    demand.favoured = demand.favoured.empty() ? facts.favoured_nodes() : demand.favoured;
    demand.group = backend.is_guest_ram() ? std::optional(backend.guest_node) : std::nullopt;
    demand.goes_first = backend.use == qemu::Backend::Use::boot_ram;
    for (const BackendPlan& other : plan.backends) {
        if (other.page_size == 0 && other.backend.is_guest_ram() &&
            other.backend.guest_node == demand.group) {
            demand.group_nodes |= other.binding.nodes;
        }
    }
    demand.mount = item.limited_mount;
    demand.may_hold_reservation = item.store == Store::named_file && !facts.failed.reservation &&
                                  facts.paths.at(backend.mem_path).file_size > 0;
    return demand;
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
        plan.warnings.push_back(
            {Kind::spills,
             {item.backend.id, std::string(prealloc::policy_name(item.binding.mode)),
              Named{"node", nodes}, total_pages(spilled), item.pages(),
              Named{"node", prealloc::nodes_of(spilled)}}});
    }
}

void accept(const prealloc::Host& host, const Grant& grant, BackendPlan& item, Plan& plan) {
    plan.qemu_takes_pages =
        plan.qemu_takes_pages ||
        (item.action != Action::fill && item.backend.reserve && !grant.shares.empty());
    if (item.action == Action::leave) {
        for (const auto& [node, pages] : grant.shares) {
            plan.left_to_qemu[{item.page_size, node}] += pages;
        }
        return;
    }
    item.shares = grant.shares;
    item.spill_nodes = grant.spill_nodes;
    item.overcommits = grant.overcommits;
    // The kernel holds a reservation against the caller's own policy, not the backend's.
    item.reserves = host.self.policy.mode != Policy::bind && !grant.overcommits;
    const IdSet nodes = usable_nodes(item.binding, host);
    item.extents = lay_out(item, nodes);
    warn_of_spill(item, nodes, plan);
}

void decline(const Inputs& inputs, const Shortage& shortage, const MissingPages& missing,
             BackendPlan& item, Plan& plan) {
    for (const int node : shortage.nodes& inputs.facts.host.self.allowed_nodes) {
        plan.short_pools.insert({item.page_size, node});
    }
    const auto notice = [&](const char* outcome) {
        return shortage_notice(inputs.facts, item, shortage, missing, outcome);
    };
    const bool is_moving =
        std::any_of(plan.backends.begin(), plan.backends.end(), [&](const BackendPlan& other) {
            return other.moved_to_hugepages && other.page_size == item.page_size;
        });
    if (item.action == Action::leave) {
        // A guest that CPR takes over brings its pages along.
        if (inputs.guest.untouchable.empty() && (item.is_resident || is_moving)) {
            (is_moving && shortage.is_host_wide ? plan.problems : plan.warnings)
                .push_back(notice("QEMU takes pages too: "));
        }
    } else if (item.must_fit() || (item.preallocates && shortage.is_host_wide)) {
        plan.problems.push_back(notice(""));
    } else {
        item.action = Action::leave;
        item.supplied = false;
        item.reason = "it does not fit, and no preallocation is asked for";
        plan.warnings.push_back(notice("not filling: "));
    }
}

} // namespace

void place_pages(const Inputs& inputs, Plan& plan) {
    const Facts& facts = inputs.facts;
    std::vector<BackendPlan*> items;
    std::vector<PageDemand> demands;
    for (BackendPlan& item : plan.backends) {
        if (takes_pages(inputs, item)) {
            items.push_back(&item);
            demands.push_back(demand_of(facts, plan, item));
        }
    }
    const bool may_grow = inputs.settings.grow_pool && facts.failed.growth.empty();
    const Allocation allocation = allocate_pages(facts.ledger, facts.host, demands,
                                                 may_grow ? Growth::allowed : Growth::forbidden);
    // What --grow-pool would add is the remedy for the whole guest, not for one backend.
    const MissingPages missing =
        allocation.first_short() && !inputs.settings.grow_pool
            ? allocate_pages(facts.ledger, facts.host, demands, Growth::allowed).growth
            : MissingPages{};
    plan.growth = allocation.growth;
    for (std::size_t index = 0; index < items.size(); ++index) {
        if (const Grant& grant = allocation.grants[index]; grant.shortage) {
            decline(inputs, *grant.shortage, missing, *items[index], plan);
        } else {
            accept(facts.host, grant, *items[index], plan);
        }
    }
}

} // namespace plan
