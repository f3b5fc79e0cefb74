// Every guest gets an ordinary plan, and what that takes is entered in the ledger for the next. To
// size the pools, a guest that is short is planned again as if they could grow without limit.
// Larger pools can draw an unbound guest to another node, so this is repeated until nobody is
// short.
#include "ctl/plan/fleet.hpp"

#include "ctl/plan/simulated_host.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>

namespace ctl {
namespace {

using prealloc::IdSet;
using prealloc::PageCounts;
using prealloc::PoolCounts;

bool would_start(const plan::Plan& plan) {
    return plan.problems.empty() && plan.short_pools.empty();
}

/// Pages that are left to QEMU and short are only a warning in a launch, but QEMU will fail.
Admission admission_of(const plan::Plan& plan) {
    Admission admission;
    admission.problems = plan.problems;
    for (const plan::Notice& notice : plan.warnings) {
        const bool is_fatal =
            notice.kind == plan::Kind::hugepages_short ||
            (notice.kind == plan::Kind::ordinary_memory_short &&
             std::ranges::any_of(plan.backends, [](const plan::BackendPlan& item) {
                 return item.page_size == 0 && item.is_resident;
             }));
        (is_fatal ? admission.problems : admission.warnings).push_back(notice);
    }
    for (plan::Notice& problem : admission.problems) {
        if (problem.kind ==
            plan::Kind::hugepages_short) { // its remedy would be for this guest alone
            problem.addition.clear();
        }
    }
    if (admission.starts()) {
        admission.pages = plan::pages_taken_by(plan);
        admission.dedicated_cpus = plan.pins.dedicated;
    }
    return admission;
}

/// For each vCPU that should have a CPU of its own and got none, the CPUs that would suit it.
std::map<int, IdSet> unpinned_vcpus(const plan::Inputs& guest, const plan::Plan& plan) {
    const plan::Settings& settings = guest.settings;
    const prealloc::Host& host = guest.facts.host;
    std::map<int, IdSet> choices;
    for (const qemu::Vcpu& vcpu : guest.guest.processors.at_start) {
        if (!settings.dedicates_cpus() || plan.pins.vcpus.contains(vcpu.index)) {
            continue;
        }
        const IdSet own = settings.domain ? settings.domain->cpus_of_vcpu(vcpu.index) : IdSet{};
        const auto index = static_cast<std::size_t>(vcpu.index);
        if (settings.pin == plan::PinMode::one_to_one) {
            const IdSet& home = plan.pin_rules.home_of(vcpu.guest_node);
            const IdSet local = home.empty() ? host.online_cpus : host.cpus_served_by(home);
            choices[vcpu.index] = (own.empty() ? local : local & own) - settings.reserved_cpus;
        } else if (index < settings.pin_list.size() &&
                   (own.empty() || own.contains(settings.pin_list[index]))) {
            choices[vcpu.index] = {settings.pin_list[index]};
        }
    }
    return choices;
}

/// What the guests take from pools that are as large as they need.
struct Sizing {
    PoolCounts wanted;
    PoolCounts missing;
    PageCounts resident_bytes;
    std::vector<CpuShortage> cpu_shortages;
};

Sizing size_once(const std::vector<plan::Inputs>& guests, const plan::Ledger& ledger) {
    Sizing sizing;
    SimulatedHost host_so_far(ledger);
    std::map<IdSet, std::uint64_t> waiting_vcpus;
    for (const plan::Inputs& guest : guests) {
        plan::Plan plan = host_so_far.plan(guest);
        const bool needs_more = !would_start(plan);
        if (needs_more) {
            plan = host_so_far.plan_with_growth(guest, false);
        }
        if (!would_start(plan)) { // to learn by how much the host is too small
            plan = host_so_far.plan_with_growth(guest, true);
        }
        if (!would_start(plan)) {
            continue;
        }
        for (const auto& [id, count] : needs_more ? plan.growth : PoolCounts{}) {
            sizing.missing[id] += count;
        }
        for (const auto& [id, count] : plan::pages_taken_by(plan)) {
            sizing.wanted[id] += count;
        }
        for (const auto& [index, cpus] : unpinned_vcpus(guest, plan)) {
            ++waiting_vcpus[cpus];
        }
        host_so_far.start(guest, plan);
    }
    sizing.resident_bytes = host_so_far.resident_bytes();
    for (const auto& [cpus, count] : waiting_vcpus) {
        const plan::Facts& facts = guests.front().facts;
        const IdSet free = (cpus - facts.claimed_cpus) - host_so_far.dedicated();
        if (count > free.size()) {
            sizing.cpu_shortages.push_back(
                {facts.host.nodes_with(cpus), cpus, count - free.size()});
        }
    }
    return sizing;
}

Sizing size_pools(const std::vector<plan::Inputs>& guests, plan::Ledger ledger) {
    constexpr int most_rounds = 64; // each adds pages; two or three are usual
    Sizing sizing;
    PoolCounts missing;
    for (int round = 0; round < most_rounds && (round == 0 || !sizing.missing.empty()); ++round) {
        sizing = size_once(guests, ledger);
        enlarge_pools(ledger, sizing.missing);
        for (const auto& [id, count] : sizing.missing) {
            missing[id] += count;
        }
    }
    sizing.missing = std::move(missing);
    return sizing;
}

std::vector<PoolBalance> balances_of(const plan::Ledger& ledger, Sizing& sizing) {
    std::vector<PoolBalance> balances;
    for (const auto& [page_size, pool] : ledger.pools) {
        std::vector<PoolBalance> nodes;
        for (const auto& [node, pages] : pool.nodes) {
            const prealloc::PoolId id{page_size, node};
            nodes.push_back(
                {id, pages.total, pages.available(), sizing.wanted[id], sizing.missing[id]});
        }
        if (std::ranges::any_of(nodes,
                                [](const auto& each) { return each.total + each.wanted > 0; })) {
            balances.insert(balances.end(), nodes.begin(), nodes.end());
        }
    }
    return balances;
}

PageCounts excess_of(const std::vector<PoolBalance>& pools, const plan::Room& room) {
    PageCounts bytes;
    for (const PoolBalance& each : pools) {
        bytes[each.pool.node] += each.missing * each.pool.page_size;
    }
    plan::take_from(bytes, room.free_bytes);
    return plan::only(bytes, prealloc::nodes_of(bytes));
}

/// Warns if another order would fail. The worst starts first the guests that may use the most
/// nodes.
void try_other_orders(const std::vector<plan::Inputs>& guests, const plan::Ledger& ledger,
                      Fleet& fleet) {
    std::multimap<std::size_t, std::size_t, std::greater<>> by_freedom;
    for (std::size_t index = 0; index < guests.size(); ++index) {
        IdSet nodes;
        for (const qemu::Backend& backend : guests[index].guest.backends) {
            const IdSet& allowed = guests[index].facts.host.self.allowed_nodes;
            nodes |= backend.policy.mode == prealloc::Policy::bind ? backend.policy.nodes : allowed;
        }
        if (fleet.admissions[index].starts()) {
            by_freedom.emplace(nodes.size(), index);
        }
    }
    SimulatedHost host_so_far(ledger);
    std::map<prealloc::PoolId, std::string> strays;
    for (const auto& [freedom, index] : by_freedom) {
        const plan::Plan plan = host_so_far.plan(guests[index]);
        Admission& admission = fleet.admissions[index];
        if (would_start(plan)) {
            host_so_far.start(guests[index], plan);
            for (const auto& [pool, count] : plan::pages_taken_by(plan)) {
                if (!admission.pages.contains(pool) || admission.pages.at(pool) < count) {
                    strays.emplace(pool, guests[index].guest.name);
                }
            }
        } else if (const auto rival = std::ranges::find_first_of(
                       strays, plan.short_pools, {}, [](const auto& each) { return each.first; });
                   rival != strays.end()) {
            admission.warnings.push_back(plan::notice(
                plan::Kind::order_matters,
                "it is refused if {} starts first and takes its pages; bind that one to "
                "other nodes with <numatune>, or start this one before it",
                rival->second));
        }
    }
}

} // namespace

Fleet plan_fleet(const std::vector<plan::Inputs>& guests, const plan::Ledger& present) {
    plan::Ledger ledger = present;
    for (auto& [page_size, pool] : ledger.pools) { // stock that is kept warm yields to any start
        for (auto& [node, pages] : pool.nodes) {
            pages.stock += std::exchange(pages.kept, 0);
        }
    }
    Fleet fleet;
    SimulatedHost host_so_far(ledger);
    for (const plan::Inputs& guest : guests) {
        const plan::Plan plan = host_so_far.plan(guest);
        Admission& admission = fleet.admissions.emplace_back(admission_of(plan));
        if (admission.starts()) {
            for (const auto& [index, cpus] : unpinned_vcpus(guest, plan)) {
                admission.unpinned_vcpus.insert(index);
            }
            host_so_far.start(guest, plan);
        }
    }
    Sizing sizing = size_pools(guests, ledger);
    fleet.pools = balances_of(ledger, sizing);
    fleet.cpu_shortages = std::move(sizing.cpu_shortages);
    fleet.resident_bytes = std::move(sizing.resident_bytes);
    if (!guests.empty()) {
        fleet.excess = excess_of(fleet.pools, guests.front().facts.room);
        try_other_orders(guests, ledger, fleet);
    }
    return fleet;
}

std::string boot_parameters(const std::vector<PoolBalance>& pools) {
    std::map<std::uint64_t, PageCounts> sizes;
    for (const PoolBalance& balance : pools) {
        sizes[balance.pool.page_size][balance.pool.node] = balance.total + balance.missing;
    }
    std::vector<std::string> parameters;
    for (const auto& [page_size, counts] : sizes) {
        std::vector<std::string> parts;
        for (const auto& [node, pages] : counts) {
            if (pages > 0) { // only Linux 5.16 and later take a node
                parts.push_back(counts.size() == 1 ? std::to_string(pages)
                                                   : fmt::format("{}:{}", node, pages));
            }
        }
        const auto [unit, letter] = page_size % prealloc::GiB == 0 ? std::pair(prealloc::GiB, 'G')
                                    : page_size % prealloc::MiB == 0
                                        ? std::pair(prealloc::MiB, 'M')
                                        : std::pair(prealloc::KiB, 'K');
        if (!parts.empty()) {
            parameters.push_back(fmt::format("hugepagesz={}{} hugepages={}", page_size / unit,
                                             letter, prealloc::join(parts, ",")));
        }
    }
    return prealloc::join(parameters, " ");
}

} // namespace ctl
