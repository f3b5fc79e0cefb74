#include "plan/steps.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

namespace plan {
namespace {

/// "huge", "Hugepages1G" and "hugetlbfs" are such words; "hugedb" is not.
bool means_hugepages(std::string_view word) {
    const auto stem = word.substr(0, word.find_first_of("0123456789"));
    const std::set<std::string> known{"huge", "hugepage", "hugepages", "hugetlb", "hugetlbfs"};
    return known.contains(prealloc::lower_case(stem));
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
        plan.warnings.push_back(notice("backend {} gets no hugepages: {} is not on hugetlbfs; "
                                       "mount one there, or use --hugepages",
                                       item->backend.id, item->backend.mem_path));
    }
    if (const auto* item =
            first_ram(plan, [](const BackendPlan& each) { return !each.backend.share; });
        item != nullptr && devices.has_vhost_user) {
        plan.warnings.push_back(notice("vhost-user needs shared guest RAM, but backend {} is "
                                       "private; use a memory-backend-memfd, or share=on",
                                       item->backend.id));
    }
    if (devices.reports_free_pages && first_ram(plan, [](const BackendPlan& each) {
                                          return each.moved_to_hugepages;
                                      }) != nullptr) {
        plan.warnings.push_back(
            notice("with --hugepages, free page reporting no longer returns the guest's freed "
                   "memory to the host as ordinary memory; turn one of the two off"));
    }
    const std::string& killer = inputs.facts.restrictions.helpers_die_with;
    if (!plan.growth.empty() && !killer.empty() && !inputs.facts.has_service) {
        plan.warnings.push_back(notice(
            "the pages that --grow-pool adds stay in the pool if the guest ends together with {}; "
            "run the service outside it to grow the pool, or lower nr_hugepages afterwards",
            killer));
    }
}

} // namespace plan
