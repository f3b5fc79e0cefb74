#include "companion/verify.hpp"

#include <algorithm>

namespace companion {

void verify_ordinary_ram(const Targets& targets, const QemuProcess& qemu, Start& start) {
    report::Outcome& outcome = start.outcome;
    std::map<std::uint64_t, const plan::BackendPlan*> filled;
    for (const auto& [item, address] : targets) {
        if (item->page_size == 0 && outcome.placement.contains(item->backend.id)) {
            filled[address] = item;
            outcome.transparent_huge_bytes[item->backend.id] = 0;
        }
    }
    // The kernel walks every page for this, so it is not asked where it gives only small ones.
    if (std::ranges::any_of(filled,
                            [](const auto& each) { return !each.second->has_small_pages; })) {
        prealloc::visit_mapped_ranges(
            qemu.directory(), {}, [&](const prealloc::MappedRange& range) {
                if (const auto found = filled.find(range.start); found != filled.end()) {
                    outcome.transparent_huge_bytes[found->second->backend.id] =
                        range.transparent_huge_bytes;
                }
                return range.start < filled.rbegin()->first;
            });
    }
    // The workers ask after one ordinary page in 512, which misleads where they are interleaved.
    if (!filled.empty() && start.facts.host.memory_nodes().size() > 1) {
        for (const auto& [address, pages] : prealloc::read_present_pages(qemu.directory())) {
            if (const auto found = filled.find(address); found != filled.end()) {
                outcome.placement[found->second->backend.id] = pages.by_node;
            }
        }
    }
}

} // namespace companion
