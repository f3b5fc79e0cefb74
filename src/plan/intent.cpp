#include "plan/steps.hpp"
#include "prealloc/text.hpp"

#include <strings.h>

#include <algorithm>

namespace plan {
namespace {

/// "huge", "Hugepages1G" and "hugetlbfs" are such words; "hugedb" is not.
bool means_hugepages(std::string_view word) {
    const auto stem = word.substr(0, word.find_first_of("0123456789"));
    const auto known = {"huge", "hugepage", "hugepages", "hugetlb", "hugetlbfs"};
    return std::any_of(known.begin(), known.end(), [&](const char* each) {
        return ::strcasecmp(std::string(stem).c_str(), each) == 0;
    });
}

/// /dev/hugepages and /mnt/vm-huge do; /dev/shm is ordinary memory on purpose.
bool promises_hugepages(const std::string& path) {
    const auto names = prealloc::split(path, "/");
    return std::any_of(names.begin(), names.end(), [](std::string_view name) {
        const auto words = prealloc::split(name, "-_.");
        return !words.empty() && (means_hugepages(words.front()) || means_hugepages(words.back()));
    });
}

template <typename Test>
const BackendPlan* first_ram(const Plan& plan, const Test& test) {
    const auto found =
        std::find_if(plan.backends.begin(), plan.backends.end(), [&](const BackendPlan& item) {
            return item.backend.is_guest_ram() && test(item);
        });
    return found == plan.backends.end() ? nullptr : &*found;
}

} // namespace

void check_intent(const Inputs& inputs, Plan& plan) {
    const qemu::Devices& devices = inputs.guest.devices;
    if (const auto* item = first_ram(plan, [](const BackendPlan& each) {
            return each.page_size == 0 && promises_hugepages(each.backend.mem_path);
        })) {
        plan.warnings.push_back(
            {Kind::not_on_hugetlbfs, {item->backend.id, item->backend.mem_path}});
    }
    if (const auto* item =
            first_ram(plan, [](const BackendPlan& each) { return !each.backend.share; });
        item != nullptr && devices.has_vhost_user) {
        plan.warnings.push_back({Kind::vhost_user_private_ram, {item->backend.id}});
    }
    if (devices.reports_free_pages && first_ram(plan, [](const BackendPlan& each) {
                                          return each.moved_to_hugepages;
                                      }) != nullptr) {
        plan.warnings.push_back({Kind::reporting_on_hugepages});
    }
    const std::string& killer = inputs.facts.restrictions.helpers_die_with;
    if (!plan.growth.empty() && !killer.empty() && !inputs.facts.has_service) {
        plan.warnings.push_back({Kind::growth_may_leak, {killer}});
    }
}

} // namespace plan
