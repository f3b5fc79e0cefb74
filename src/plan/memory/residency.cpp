// Free memory is an estimate: swap or a neighbour's end may make room. So RAM that does not fit
// draws a warning, and is QEMU's as its line has it. The only refusal is for nodes that could never
// hold it, by our binding or a domain's.
#include "plan/memory/ram_demand.hpp"
#include "plan/memory/steps.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace plan {
namespace {

void check_lock_limit(const Inputs& inputs, Plan& plan) {
    const qemu::Guest& guest = inputs.guest;
    const auto limit = inputs.facts.restrictions.lockable_bytes;
    std::uint64_t bytes = 0;
    for (const BackendPlan& item : plan.backends) {
        bytes += item.backend.is_guest_ram() ? item.backend.size : 0;
    }
    // Behind a guest's IOMMU, each device locks all RAM for itself.
    const std::uint64_t devices =
        std::ranges::count(guest.devices.passed_through, false, &qemu::HostDevice::is_mediated);
    const bool is_repeated = guest.devices.has_iommu && devices > 1;
    bytes *= is_repeated ? devices : 1;
    const std::string cause =
        is_repeated ? fmt::format("VFIO, with {} devices behind a guest IOMMU "
                                  "that each lock all RAM,",
                                  devices)
                    : std::string(guest.pins_for_dma ? guest.devices.what_pins() : "mem-lock");
    if (limit && *limit < bytes &&
        (guest.pins_for_dma || guest.locks_memory || guest.locks_on_fault)) {
        plan.warnings.push_back(
            notice(Kind::lock_limit_short,
                   "{} needs over {} of locked memory, but RLIMIT_MEMLOCK is {}; raise it with "
                   "'ulimit -l unlimited' or LimitMEMLOCK=infinity",
                   cause, prealloc::format_size(bytes), prealloc::format_size(*limit)));
    }
}

void leave_to_qemu(BackendPlan& item) {
    const bool is_asked = item.backend.prealloc == true;
    item.is_resident = item.is_resident && !item.is_only_asked_by_option;
    item.preallocates = is_asked;
    item.lacks_room = true;
    item.action = is_asked ? Action::delegate : Action::leave;
    item.method = Method::none;
    item.reason = "it does not fit";
}

} // namespace

void check_residency(const Inputs& inputs, Plan& plan) {
    if (inputs.facts.is_running) {
        return;
    }
    const auto any_ordinary = [&](const auto& test) {
        return std::ranges::any_of(plan.backends, [&](const BackendPlan& item) {
            return item.page_size == 0 && test(item);
        });
    };
    const bool is_only_asked_by_option =
        any_ordinary([](const auto& item) { return item.is_only_asked_by_option; });
    const bool must_fit = any_ordinary([&](const BackendPlan& item) {
        return !item.is_only_asked_by_option && ((item.nodes_assigned && item.preallocates) ||
                                                 (item.is_resident && inputs.settings.domain));
    });
    const auto found =
        shortfalls(ram_demand_of(inputs, plan), room_after_hugepages(inputs.facts, plan));
    for (auto [shortage, exceeds_capacity] : found) {
        shortage.text.insert(0,
                             is_only_asked_by_option ? "--prealloc always is not applied: " : "");
        (must_fit && exceeds_capacity ? plan.problems : plan.warnings).push_back(shortage);
    }
    for (BackendPlan& item : plan.backends) {
        if (!found.empty() && item.page_size == 0 && item.action != Action::leave) {
            leave_to_qemu(item);
        }
    }
    check_lock_limit(inputs, plan);
}

} // namespace plan
