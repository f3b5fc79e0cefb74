#include "report/outcome.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace report {

void Phases::end(const std::string& phase) {
    const auto now = std::chrono::steady_clock::now();
    auto entry = std::find_if(spent_.begin(), spent_.end(),
                              [&](const auto& each) { return each.first == phase; });
    if (entry == spent_.end()) {
        entry = spent_.emplace(entry, phase, 0);
    }
    entry->second += std::chrono::duration<double, std::milli>(now - since_).count();
    since_ = now;
}

double Phases::milliseconds(const std::string& phase) const {
    const auto entry = std::find_if(spent_.begin(), spent_.end(),
                                    [&](const auto& each) { return each.first == phase; });
    return entry == spent_.end() ? 0 : entry->second;
}

void note_misplacement(const plan::BackendPlan& item, const prealloc::PageCounts& found,
                       plan::Plan& plan) {
    if (found.contains(prealloc::unknown_node)) {
        if (item.spill_nodes.size() > 1 || item.binding.mode != prealloc::Policy::none) {
            plan.warnings.push_back(
                plan::notice("the kernel will not say where the pages of backend {} are, so their "
                             "placement is not verified",
                             item.backend.id));
        }
    } else if (item.present_pages == 0 && found != item.shares) {
        std::vector<std::string> places;
        for (const auto& [node, pages] : found) {
            places.push_back(fmt::format("{} on node {}", pages, node));
        }
        plan.warnings.push_back(
            plan::notice("the pages of backend {} are not where they were planned: {}",
                         item.backend.id, prealloc::join(places, ", ")));
    }
}

} // namespace report
