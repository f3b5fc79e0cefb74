// Turns the guest's backends into demands on the ledger, and the answer into shares or
// refusals.
#include "plan/memory/extents.hpp"
#include "plan/memory/shortage.hpp"
#include "plan/memory/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Policy;
using prealloc::total_pages;

/// The pages of a backend that we leave are locked and ordered only if others must not take them,
/// or stock must make way. Otherwise its start costs no lock and no helper.
bool is_booked(const Inputs& inputs, const BackendPlan& item) {
    if (!item.backend.reserve) { // it lives on what is free when the guest touches it
        return item.backend.is_guest_ram() && inputs.facts.may_have_stock;
    }
    return item.action != Action::leave || item.is_resident || inputs.settings.grow_pool ||
           inputs.settings.hugepages != 0 || inputs.facts.may_have_stock || inputs.settings.domain;
}

PageDemand demand_of(const Facts& facts, const BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    PageDemand demand{item.page_size, item.pages() - item.present_pages, item.binding};
    demand.need = item.must_fit() ? PageDemand::Need::certain : PageDemand::Need::optional;
    demand.need = backend.reserve ? demand.need : PageDemand::Need::leftover;
    if (!backend.reserve && backend.plugged_size) {
        demand.pages = std::min(demand.pages, *backend.plugged_size / item.page_size);
    }
    demand.home = item.home;
    demand.goes_first = backend.use == qemu::Backend::Use::boot_ram;

    demand.mount = item.limited_mount;
    demand.may_hold_reservation = item.store == Store::named_file && !facts.has_run_short &&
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
            notice("backend {} has policy={} on {}, which is short: {} of its {} pages go to {}",
                   item.backend.id, std::string(prealloc::policy_name(item.binding.mode)),
                   prealloc::name_ids("node", nodes), total_pages(spilled), item.pages(),
                   prealloc::name_ids("node", prealloc::nodes_of(spilled))));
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
    item.extent_unit = item.page_size;
    item.extents = lay_out(item, item.shares, nodes);
    warn_of_spill(item, nodes, plan);
    std::uint64_t at_home = 0;
    for (const int node : item.home) {
        at_home += host.pools.at(item.page_size).on(node).total;
    }
    warn_if_away_from_home(item, item.shares, at_home >= item.pages(), plan);
}

void decline(const Inputs& inputs, const Shortage& shortage, const MissingPages& missing,
             BackendPlan& item, Plan& plan) {
    for (const int node : shortage.nodes& inputs.facts.host.self.allowed_nodes) {
        plan.short_pools.insert({item.page_size, node});
    }
    const auto worded = [&](const char* outcome) {
        return shortage_notice(inputs.facts, item, shortage, missing, outcome);
    };
    const bool is_moving = std::ranges::any_of(plan.backends, &BackendPlan::moved_to_hugepages);
    // QEMU's own mmap fails for want of these. Of a file with oddities we may misjudge the need,
    // and before 5.0 a bare -mem-path falls back to ordinary memory.
    const bool is_certain =
        shortage.is_host_wide && item.backend.special_property.empty() &&
        (item.backend.entry || item.preallocates || is_moving || inputs.settings.is_forecast);
    if (item.action == Action::leave) {
        // A guest that CPR takes over brings its pages along.
        if (inputs.guest.untouchable.empty() || inputs.guest.is_confidential) {
            (is_certain ? plan.problems : plan.warnings)
                .push_back(worded("QEMU takes pages too: "));
        }
    } else if (item.must_fit() || is_certain) {
        plan.problems.push_back(worded(""));
    } else {
        item.action = Action::leave;
        item.method = Method::none;
        item.supplied = false;
        item.reason = "it does not fit, and no preallocation is asked for";
        plan.warnings.push_back(worded("not filling: "));
    }
}

} // namespace

std::set<prealloc::PoolId> pools_in_reach(const Inputs& inputs, const BackendPlan& item) {
    const Facts& facts = inputs.facts;
    if (!facts.ledger.pools.contains(item.page_size) || facts.is_running ||
        !is_booked(inputs, item)) {
        return {};
    }
    IdSet nodes = item.binding.mode == Policy::bind ? usable_nodes(item.binding, facts.host)
                                                    : facts.host.self.allowed_nodes;
    if (!facts.ledger.cgroup_limits.empty()) { // a limit spans the nodes
        nodes = facts.host.memory_nodes();
    } else if (!inputs.settings.host_nodes.empty() && item.backend.is_guest_ram() &&
               item.backend.policy.mode == Policy::none) {
        nodes = inputs.settings.host_nodes & facts.host.self.allowed_nodes;
    }
    std::set<prealloc::PoolId> pools;
    for (const int node : nodes) {
        pools.insert({item.page_size, node});
    }
    return pools;
}

void place_pages(const Inputs& inputs, Plan& plan) {
    const Facts& facts = inputs.facts;
    std::vector<BackendPlan*> items;
    std::vector<PageDemand> demands;
    for (BackendPlan& item : plan.backends) {
        if (facts.ledger.pools.contains(item.page_size) && !facts.is_running) {
            items.push_back(&item);
            demands.push_back(demand_of(facts, item));
        }
    }
    const bool may_grow = inputs.settings.grow_pool && facts.restrictions.why_cannot_grow.empty();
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
        } else if (is_booked(inputs, *items[index])) {
            accept(facts.host, grant, *items[index], plan);
        }
        const BackendPlan& item = *items[index];
        if (const auto free = total_pages(allocation.grants[index].shares) +
                              facts.ledger.pools.at(item.page_size).overcommit;
            !item.backend.reserve &&
            (item.is_resident || item.backend.use != qemu::Backend::Use::none) &&
            free < demands[index].pages) {
            plan.warnings.push_back(
                notice("backend {} has reserve=off and needs {} pages of {}, but {}, so the guest "
                       "fails when it asks for more; enlarge the pool",
                       item.backend.id, demands[index].pages, prealloc::format_size(item.page_size),
                       counted(free, "is free", "are free")));
        }
    }
    for (const auto& [page_size, pool] : facts.host.pools) {
        if (pool.is_miscounted &&
            std::ranges::count(demands, page_size, &PageDemand::page_size) > 0) {
            plan.warnings.push_back(
                notice("the kernel's count of reserved pages of {} is impossible, so the kernel "
                       "alone decides whether they suffice",
                       prealloc::format_size(page_size)));
        }
    }
}

IdSet fill_nodes_of(const prealloc::Host& host, const BackendPlan& item) {
    for (const IdSet& nodes : {prealloc::nodes_of(item.shares),
                               item.binding.nodes & host.self.allowed_nodes, item.home}) {
        if (!nodes.empty()) {
            return nodes;
        }
    }
    return host.nodes_with(host.self.cpu_mask);
}

void warn_if_away_from_home(const BackendPlan& item, const PageCounts& shares,
                            bool could_fit_at_home, Plan& plan) {
    const IdSet elsewhere = prealloc::nodes_of(shares) - item.home;
    if (item.binding.mode == Policy::none && item.is_home_given && could_fit_at_home &&
        !elsewhere.empty()) {
        plan.warnings.push_back(
            notice("backend {} belongs on {}, beside its vCPUs or its device, but others have "
                   "taken memory there, so {} goes to {}; free some, and start the guest again",
                   item.backend.id, prealloc::name_ids("node", item.home),
                   prealloc::format_size(total_pages(only(shares, elsewhere)) * item.extent_unit),
                   prealloc::name_ids("node", elsewhere)));
    }
}

} // namespace plan
