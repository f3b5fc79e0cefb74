#include "plan/model/plan.hpp"

#include <algorithm>
#include <array>

namespace plan {

std::string_view action_name(Action action) {
    switch (action) {
    case Action::fill:
        return "fill";
    case Action::delegate:
        return "delegate";
    case Action::leave:
        break;
    }
    return "leave";
}

std::string_view method_name(Method method) {
    constexpr std::array names{"", "in-place", "handover"};
    return names.at(static_cast<std::size_t>(method));
}

PageCounts BackendPlan::planned_pages(std::uint64_t base_page_size) const {
    if (page_size != 0) {
        return shares;
    }
    PageCounts counts;
    for (const auto& extent : extents) {
        counts[extent.node] += fill_job().bytes_in(extent) / base_page_size;
    }
    return counts;
}

std::set<prealloc::PoolId> Plan::pools() const {
    std::set<prealloc::PoolId> used;
    for (const BackendPlan& item : backends) {
        for (const int node : prealloc::nodes_of(item.shares)) {
            used.insert({item.page_size, node});
        }
    }
    for (const auto* counts : {&growth, &left_to_qemu}) {
        for (const auto& [pool, pages] : *counts) {
            used.insert(pool);
        }
    }
    return used;
}

QemuDemand Plan::qemu_demand() const {
    QemuDemand demand;
    for (const BackendPlan& item : backends) {
        const auto bytes = item.pages() * item.page_size;
        demand.mapped_bytes += bytes;
        const bool is_resident =
            item.is_in_place() ? !item.in_background
                               : item.backend.prealloc == true || item.action == Action::delegate;
        demand.resident_bytes += is_resident ? bytes : 0;
    }
    return demand;
}

prealloc::PoolCounts Plan::owed_pages() const {
    prealloc::PoolCounts pages;
    for (const BackendPlan& item : backends) {
        if (item.page_size == 0 || item.in_background) {
            prealloc::add_pages(pages, page_size_of(item), item.planned_pages(base_page_size));
        }
    }
    return pages;
}

bool Plan::fills_in_background() const {
    return std::any_of(backends.begin(), backends.end(),
                       [](const BackendPlan& item) { return item.in_background; });
}

bool Plan::fills_in_place() const {
    return std::ranges::any_of(backends, &BackendPlan::is_in_place);
}

bool Plan::fills_while_held() const {
    return std::ranges::any_of(backends, [](const BackendPlan& item) {
        return item.is_in_place() && !item.in_background;
    });
}

prealloc::PoolCounts pages_taken_by(const Plan& plan) {
    prealloc::PoolCounts pages = plan.left_to_qemu;
    for (const BackendPlan& item : plan.backends) {
        for (const auto& [node, count] : item.shares) {
            pages[{item.page_size, node}] += count;
        }
    }
    std::erase_if(pages, [](const auto& entry) { return entry.second == 0; });
    return pages;
}

} // namespace plan
