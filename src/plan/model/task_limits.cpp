#include "plan/model/task_limits.hpp"

#include <algorithm>

namespace plan {

std::uint64_t threads_to_start(const qemu::Guest& guest) {
    constexpr std::uint64_t housekeeping = 8;
    return housekeeping + guest.processors.most + guest.line.all("object").size();
}

std::uint64_t threads_under_load(const qemu::Guest& guest) {
    constexpr std::uint64_t io_workers = 64; // QEMU's thread-pool-max
    return threads_to_start(guest) + io_workers + guest.line.all("device").size();
}

std::uint64_t descriptors_under_load(const qemu::Guest& guest) {
    constexpr std::uint64_t housekeeping = 48;
    constexpr std::uint64_t per_device = 4;
    return housekeeping + guest.processors.most + guest.backends.size() +
           per_device * (guest.line.all("device").size() + guest.line.all("chardev").size());
}

std::uint64_t most_filler_threads(const Inputs& inputs) {
    const prealloc::Host& host = inputs.facts.host;
    return 1 + (inputs.settings.threads != 0 ? inputs.settings.threads * host.nodes.size()
                                             : host.self.allowed_cpus.size());
}

std::uint64_t threads_worth_counting(const Inputs& inputs) {
    constexpr std::uint64_t plenty = 128; // for QEMU's own preallocation
    const auto workers = most_filler_threads(inputs);
    return threads_under_load(inputs.guest) + most_helper_tasks +
           std::min(workers * inputs.guest.backends.size(), plenty) + 2 * workers;
}

bool has_threads_for_helpers(const Inputs& inputs) {
    return inputs.facts.restrictions.spare_threads >=
           threads_under_load(inputs.guest) + most_helper_tasks;
}

std::string why_not_in_place(const Inputs& inputs) {
    if (!inputs.settings.handover) {
        return "the hand-over is turned off";
    }
    const std::string why = why_no_companion(inputs);
    return why.empty() ? inputs.facts.restrictions.why_untraceable : why;
}

std::string why_no_companion(const Inputs& inputs) {
    const qemu::Guest& guest = inputs.guest;
    const Facts& facts = inputs.facts;
    if (guest.line.has("preconfig")) {
        return "under -preconfig, QEMU cannot be held at the right moment";
    }
    if (guest.records_or_replays) {
        return "another monitor would upset record and replay";
    }
    if (!has_threads_for_helpers(inputs)) {
        return "the limit on processes leaves no room for the companion";
    }
    if (facts.free_descriptors.size() < most_descriptors(guest) - guest.backends.size()) {
        return "the limit on open files leaves no room for a monitor";
    }
    return {};
}

} // namespace plan
