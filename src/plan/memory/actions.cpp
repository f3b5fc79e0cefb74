#include "plan/memory/steps.hpp"
#include "plan/model/task_limits.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace plan {
namespace {

using prealloc::format_size;
using prealloc::PathFacts;
using qemu::Backend;

const PathFacts* path_of(const Backend& backend, const Facts& facts) {
    return backend.type == Backend::Type::file ? &facts.paths.at(backend.mem_path) : nullptr;
}

/// True for a file that may hold data, or that others may open. A new, private one is neither.
bool is_named(const Backend& backend, const Facts& facts) {
    const PathFacts* path = path_of(backend, facts);
    return path != nullptr && (path->kind == PathFacts::Kind::file ||
                               (path->kind == PathFacts::Kind::new_file && backend.share));
}

void find_store(const Facts& facts, BackendPlan& item) {
    const Backend& backend = item.backend;
    const PathFacts* path = path_of(backend, facts);
    if (path != nullptr && path->page_size != 0) {
        item.page_size = path->page_size;
        item.store = is_named(backend, facts) ? Store::named_file : Store::directory;
        item.directory = path->kind == PathFacts::Kind::directory
                             ? backend.mem_path
                             : prealloc::parent_directory(backend.mem_path);
        item.limited_mount =
            facts.ledger.mounts.contains(path->mount_point) ? path->mount_point : "";
        item.present_pages = backend.share ? std::min(path->present_pages, item.pages()) : 0;
    } else if (backend.type == Backend::Type::memfd && backend.hugetlb) {
        item.page_size =
            backend.hugetlb_size != 0 ? backend.hugetlb_size : facts.host.default_page_size;
        item.store = Store::memfd;
    } else if (path != nullptr && !path->is_on_tmpfs) { // a private mapping's copies are RAM
        item.is_host_ram = !path->is_device && !backend.share;
    } else if (path != nullptr) {
        item.directory = path->mount_point;
    }
}

bool is_pinned_anyway(const qemu::Guest& guest, const Backend& backend) {
    return backend.is_guest_ram() && (guest.pins_for_dma || guest.locks_memory);
}

bool is_filled_unasked(const Inputs& inputs, const Backend& backend) {
    return is_pinned_anyway(inputs.guest, backend) ||
           (backend.is_guest_ram() && inputs.settings.always_preallocates);
}

/// Why this backend must stay as it is; empty if it need not.
std::string why_hands_off(const Inputs& inputs, const BackendPlan& item) {
    const Backend& backend = item.backend;
    const PathFacts* path = path_of(backend, inputs.facts);
    if (!inputs.guest.untouchable.empty()) {
        return "it belongs to " + inputs.guest.untouchable;
    }
    if (backend.type == Backend::Type::epc) {
        return "it is SGX enclave memory";
    }
    if (backend.use == Backend::Use::device) {
        return "it belongs to a " + backend.device + " device";
    }
    if (backend.use == Backend::Use::none) {
        return "nothing uses it";
    }
    if (!backend.special_property.empty()) {
        return "it has " + backend.special_property;
    }
    const bool is_unasked = is_filled_unasked(inputs, backend);
    // Hugepages that are not reserved cannot be planned.
    if (!backend.reserve &&
        (!is_unasked || item.page_size != 0 || inputs.settings.hugepages != 0)) {
        return "it has reserve=off";
    }
    if (backend.prealloc == false && !is_unasked) {
        return "it has prealloc=off";
    }
    if (path != nullptr && path->kind == PathFacts::Kind::unusable) {
        return "its mem-path cannot be used: " + path->why_unusable;
    }
    if (is_named(backend, inputs.facts) && !backend.share) {
        return "it is a named file with share=off";
    }
    // Mapping such a file would lengthen it, and hide the mistake that QEMU reports.
    if (is_named(backend, inputs.facts) && path->file_size != 0 && path->file_size < backend.size) {
        return "its file is shorter than its size";
    }
    if (backend.id.empty()) {
        return "this machine type's name for its RAM is not known; use -machine memory-backend=";
    }
    if (!backend.entry && backend.type == Backend::Type::ram &&
        inputs.guest.line.has("preconfig") && !inputs.settings.changes_the_guest()) {
        return "under -preconfig, its backends may yet come from the monitor";
    }

    if (!inputs.facts.features.modern_backends) {
        return "this QEMU is older than 5.0";
    }
    return {};
}

std::string why_not_movable(const Facts& facts, const Backend& backend) {
    if (is_named(backend, facts)) {
        return "it is a named file, which may hold data";
    }
    if (backend.size > facts.restrictions.largest_file) {
        return "hugepages are a file, and RLIMIT_FSIZE is below its size";
    }
    return facts.free_descriptors.empty()
               ? "hugepages are a file, and the limit on open files leaves no room"
               : "";
}

void move_to_hugepages(const Inputs& inputs, BackendPlan& item, Plan& plan) {
    const Backend& backend = item.backend;
    const auto page_size = inputs.settings.hugepages;
    const std::string obstacle =
        item.reason.empty() ? why_not_movable(inputs.facts, backend) : item.reason;
    if (backend.id.empty()) {
        plan.problems.push_back(notice("cannot move the guest's RAM to hugepages: {}", obstacle));
    } else if (!obstacle.empty()) {
        plan.warnings.push_back(
            notice("backend {} stays on ordinary pages: {}", backend.id, obstacle));
    } else if (backend.size % page_size != 0) {
        plan.problems.push_back(notice("cannot move backend {} to hugepages: its {} bytes are not "
                                       "a multiple of {}; round its size, or choose smaller pages",
                                       backend.id, backend.size, prealloc::format_size(page_size)));
    } else {
        item.moved_to_hugepages = true;
        item.page_size = page_size;
        item.store = Store::memfd;
    }
}

/// Why a backend that we may touch is left all the same; empty if it is not.
std::string why_left(const Inputs& inputs, const BackendPlan& item) {
    const Facts& facts = inputs.facts;
    if (item.page_size != 0) {
        if (!facts.host.pools.contains(item.page_size)) {
            return "this host has no pages of " + format_size(item.page_size);
        }
        if (item.backend.size % item.page_size != 0) {
            return "its size is not a multiple of its page size";
        }
        return {};
    }
    if (const PathFacts* path = path_of(item.backend, facts);
        path != nullptr && !path->is_on_tmpfs) {
        return "it is a device, or a file on a disk";
    }
    if (inputs.guest.devices.has_userspace_nvme) {
        return "a userspace NVMe disk pins it as QEMU makes it";
    }
    if (!item.preallocates) {
        return "ordinary memory, and no preallocation is asked for";
    }
    const IdSet& named = item.backend.policy.nodes;
    return !named.empty() && (named & facts.host.self.allowed_nodes).empty()
               ? "none of its host-nodes can be used"
               : "";
}

std::string kind_of_memory(const qemu::Guest& guest, const BackendPlan& item) {
    if (item.page_size != 0) {
        return item.moved_to_hugepages ? "moved to hugepages" : "hugepages";
    }
    if (item.backend.prealloc == true || !is_pinned_anyway(guest, item.backend)) {
        return "ordinary memory";
    }
    return fmt::format("ordinary memory that {} would fault in on one thread",
                       guest.pins_for_dma ? guest.devices.what_pins() : "mem-lock");
}

/// Only a file that is shared already can be filled beforehand, and stay what it is. One with a
/// name would stay full if QEMU then failed.
void choose_method(const Inputs& inputs, BackendPlan& item) {
    const auto fill = [&](Method method, std::string reason) {
        item.action = Action::fill;
        item.method = method;
        item.reason = std::move(reason);
    };
    const bool has_descriptors =
        inputs.facts.free_descriptors.size() >= most_descriptors(inputs.guest);
    if (inputs.settings.handover && item.backend.share && item.store == Store::directory &&
        has_descriptors && !inputs.facts.restrictions.runs_a_script) {
        fill(Method::handover, "shared hugepages, handed over");
    } else if (auto why = why_not_in_place(inputs); !why.empty()) {
        // QEMU's own preallocation needs a reservation, and fails where a file system is full.
        const bool is_in_a_file =
            item.page_size == 0 &&
            (item.backend.type == Backend::Type::file || item.backend.type == Backend::Type::shm);
        const bool may_fail = !item.backend.reserve || (item.tolerates_holes && is_in_a_file);
        item.action = may_fail ? Action::leave : Action::delegate;
        item.reason = std::move(why);
    } else {
        fill(Method::in_place, kind_of_memory(inputs.guest, item) + ", filled in place");
    }
}

void infer_preallocation(const Inputs& inputs, BackendPlan& item) {
    const qemu::Guest& guest = inputs.guest;
    const Backend& backend = item.backend;
    const bool is_asked = backend.prealloc.value_or(false);
    const bool is_pinned = is_pinned_anyway(guest, backend);
    item.preallocates = is_asked || (is_filled_unasked(inputs, backend) && item.reason.empty());
    item.is_resident = item.preallocates || is_pinned;
    item.is_only_asked_by_option = item.preallocates && !is_asked && !is_pinned;
    item.tolerates_holes = item.preallocates && !is_asked && !guest.pins_for_dma;
}

prealloc::MemoryPolicy binding_of(const Backend& backend, const prealloc::Host& host) {
    if (backend.policy.mode != prealloc::Policy::none) {
        return backend.policy;
    }
    return host.self.policy;
}

} // namespace

bool is_suppliable(const Facts& facts, const BackendPlan& item) {
    return item.is_handed_over() && item.limited_mount.empty() &&
           std::ranges::count(facts.ledger.cgroup_limits, item.page_size,
                              &prealloc::HugetlbLimit::page_size) == 0;
}

bool may_use_hugepages(const Inputs& inputs) {
    const auto& backends = inputs.guest.backends;
    return inputs.settings.hugepages != 0 ||
           std::any_of(backends.begin(), backends.end(), [&](const Backend& backend) {
               BackendPlan item;
               item.backend = backend;
               find_store(inputs.facts, item);
               return item.store != Store::none;
           });
}

void choose_actions(const Inputs& inputs, Plan& plan) {
    for (const Backend& backend : inputs.guest.backends) {
        BackendPlan item;
        item.backend = backend;
        item.binding = binding_of(backend, inputs.facts.host);
        find_store(inputs.facts, item);
        item.reason = why_hands_off(inputs, item);
        infer_preallocation(inputs, item);
        if (inputs.settings.hugepages != 0 && item.page_size == 0 && backend.is_guest_ram()) {
            move_to_hugepages(inputs, item, plan);
        } else if (inputs.settings.hugepages != 0 && backend.is_guest_ram() &&
                   item.page_size != inputs.settings.hugepages) {
            plan.warnings.push_back(notice(
                "backend {} keeps its own pages of {}: --hugepages moves only ordinary memory",
                backend.id, prealloc::format_size(item.page_size)));
        }
        item.reason = item.reason.empty() ? why_left(inputs, item) : item.reason;
        if (item.reason.empty()) {
            choose_method(inputs, item);
        }
        const Restrictions& restrictions = inputs.facts.restrictions;
        item.is_fallback =
            restrictions.has_failed_to_trace && item.reason == restrictions.why_untraceable;

        item.supplied = inputs.facts.has_service && is_suppliable(inputs.facts, item);
        item.reason += item.supplied ? " from the service" : "";
        item.reason += item.moved_to_hugepages && inputs.guest.devices.has_balloon
                           ? "; its balloon no longer returns memory to the host, only to the pool"
                           : "";
        plan.backends.push_back(std::move(item));
    }
    if (inputs.guest.backends.empty() &&
        (inputs.settings.hugepages != 0 || inputs.settings.assigns_nodes())) {
        plan.problems.push_back(notice("cannot place the guest's RAM: its size is not known; give "
                                       "it a backend with -machine memory-backend="));
    }
}

} // namespace plan
