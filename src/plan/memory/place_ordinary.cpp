#include "plan/memory/extents.hpp"
#include "plan/memory/ram_demand.hpp"
#include "plan/memory/steps.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Policy;
using prealloc::total_pages;

struct Placing {
    BackendPlan* item;
    IdSet nodes;
    std::uint64_t units;
    PageCounts shares = {};

    void take(PageCounts& room, const PageCounts& wanted) {
        add_to(shares, wanted);
        take_from(room, wanted);
    }
    [[nodiscard]] std::uint64_t missing() const { return units - total_pages(shares); }
};

void take_at_home(Placing& placing, PageCounts& room, Plan& plan) {
    const BackendPlan& item = *placing.item;
    if (item.binding.mode != Policy::interleave) {
        placing.take(room, spread(placing.units, only(room, placing.nodes)));
        return;
    }
    const PageCounts even = interleaved_counts(placing.units, placing.nodes);
    PageCounts lacking = even;
    take_from(lacking, room);
    if (total_pages(lacking) > 0) {
        plan.warnings.push_back(
            notice("backend {} has policy=interleave, but {} is short: {} of its share goes to "
                   "other nodes",
                   item.backend.id, prealloc::name_ids("node", prealloc::nodes_of(lacking)),
                   prealloc::format_size(total_pages(lacking) * item.extent_unit)));
    }
    placing.take(room, even);
}

void spill(Placing& placing, PageCounts& room, const Facts& facts, Plan& plan) {
    const BackendPlan& item = *placing.item;
    for (const int node : facts.host.by_distance(placing.nodes, item.spill_nodes - placing.nodes)) {
        placing.take(room, spread(placing.missing(), only(room, {node})));
    }
    placing.take(room, interleaved_counts(placing.missing(), placing.nodes));
    if (const IdSet elsewhere = prealloc::nodes_of(placing.shares) - placing.nodes;
        item.binding.mode == Policy::preferred && !elsewhere.empty()) {
        plan.warnings.push_back(notice(
            "backend {} has policy=preferred on {}, which is short: {} of its {} goes to {}",
            item.backend.id, prealloc::name_ids("node", placing.nodes),
            prealloc::format_size(total_pages(only(placing.shares, elsewhere)) * item.extent_unit),
            prealloc::format_size(item.backend.size), prealloc::name_ids("node", elsewhere)));
    }
    warn_if_away_from_home(item, placing.shares,
                           facts.room.when_idle(placing.nodes) / 10 * 9 >= item.backend.size, plan);
}

} // namespace

void place_ordinary_memory(const Inputs& inputs, Plan& plan) {
    const prealloc::Host& host = inputs.facts.host;
    const IdSet& allowed = host.self.allowed_nodes;
    const auto unit = plan.transparent_page_size();
    PageCounts room = room_after_hugepages(inputs.facts, plan).in_pages_of(unit);
    std::vector<Placing> placings;
    for (BackendPlan& item : plan.backends) {
        if (item.page_size == 0 && item.is_in_place()) {
            const IdSet nodes = fill_nodes_of(host, item) & allowed;
            placings.push_back({&item, nodes.empty() ? allowed : nodes,
                                prealloc::pages_for(item.backend.size, unit)});
            item.spill_nodes = item.binding.mode == Policy::bind ? placings.back().nodes : allowed;
            item.extent_unit = unit;
        }
    }
    // Bound RAM has no other place to go, and nothing spills until all have had their own nodes.
    std::ranges::stable_sort(placings, {},
                             [](const Placing& each) { return each.item->spill_nodes.size(); });
    for (Placing& placing : placings) {
        take_at_home(placing, room, plan);
    }
    for (Placing& placing : placings) {
        spill(placing, room, inputs.facts, plan);
        placing.item->extents = lay_out(*placing.item, placing.shares, placing.nodes);
    }
    // Balancing would pull the RAM to the one thread that pins it for a device, or that loads it.
    const bool is_loaded = inputs.guest.line.has("incoming") && !inputs.libvirts_pin(0).empty();
    plan.stops_numa_balancing = inputs.facts.balances_numa &&
                                (inputs.guest.pins_for_dma || is_loaded) && !placings.empty() &&
                                host.self.policy.mode == Policy::none;
}

} // namespace plan
