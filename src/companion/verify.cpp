#include "companion/verify.hpp"

#include <algorithm>

namespace companion {
namespace {

/// By address.
using Filled = std::map<std::uint64_t, const plan::BackendPlan*>;

/// The workers sample one ordinary page in 512, before any move, so all are counted again.
void read_back_nodes(const Filled& filled, const QemuProcess& qemu, report::Outcome& outcome) {
    for (const auto& [address, pages] : prealloc::read_present_pages(qemu.directory())) {
        if (const auto found = filled.find(address); found != filled.end()) {
            outcome.placement[found->second->backend.id] = pages.by_node;
        }
    }
}

void read_back_page_sizes(const Filled& filled, const QemuProcess& qemu, report::Outcome& outcome) {
    for (const auto& [address, item] : filled) {
        outcome.transparent_huge_bytes[item->backend.id] = 0;
    }
    // The kernel walks every page for this, so it is not asked where it gives only small ones.
    if (std::ranges::all_of(filled,
                            [](const auto& each) { return each.second->has_small_pages; })) {
        return;
    }
    prealloc::visit_mapped_ranges(qemu.directory(), {}, [&](const prealloc::MappedRange& range) {
        if (const auto found = filled.find(range.start); found != filled.end()) {
            outcome.transparent_huge_bytes[found->second->backend.id] =
                range.transparent_huge_bytes;
        }
        return range.start < filled.rbegin()->first;
    });
}

/// The pages that each node has beyond its share.
prealloc::PageCounts strays_of(const plan::BackendPlan& item, const report::Outcome& outcome) {
    prealloc::PageCounts strays = outcome.placement.at(item.backend.id);
    plan::take_from(strays, item.planned_pages(outcome.plan.base_page_size));
    return strays;
}

void warn_of_strays(const plan::BackendPlan& item, report::Outcome& outcome) {
    const prealloc::PageCounts strays = strays_of(item, outcome);
    const auto bytes = prealloc::total_pages(strays) * outcome.plan.base_page_size;
    if (bytes > std::max(item.backend.size / 100, item.extent_unit)) {
        outcome.plan.warnings.push_back(plan::notice(
            "{} of backend {} is on {} against its plan, and could not be moved: others have taken "
            "memory where it belongs; free some, and start the guest again",
            prealloc::format_size(bytes), item.backend.id,
            prealloc::name_ids("node", prealloc::nodes_of(strays))));
    }
}

} // namespace

bool fill_and_verify(const Targets& targets, const QemuProcess& qemu, Start& start,
                     const CarryOn& carry_on) {
    report::Outcome& outcome = start.outcome;
    const bool has_choice = start.facts.host.self.allowed_nodes.size() > 1;
    if (!fill_in_place(targets, qemu, start, carry_on,
                       has_choice ? Strays::move_if_seen : Strays::stay)) {
        return false;
    }
    Filled filled;
    for (const auto& [item, address, file] : targets) {
        if (item->page_size == 0 && outcome.placement.contains(item->backend.id)) {
            filled[address] = item;
        }
    }
    if (has_choice && !filled.empty()) {
        read_back_nodes(filled, qemu, outcome);
        Targets astray;
        for (const auto& [address, item] : filled) {
            if (item->has_fixed_places() && prealloc::total_pages(strays_of(*item, outcome)) > 0) {
                astray.push_back({item, address});
            }
        }
        if (!astray.empty()) {
            fill_in_place(astray, qemu, start, carry_on, Strays::seek_and_move);
            read_back_nodes(filled, qemu, outcome);
        }
        std::ranges::for_each(filled,
                              [&](const auto& each) { warn_of_strays(*each.second, outcome); });
    }
    read_back_page_sizes(filled, qemu, outcome);
    return true;
}

} // namespace companion
