#include "plan/headroom.hpp"
#include "plan/steps.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>

#include <algorithm>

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
    }
}

/// Why this backend must stay as it is, whatever its pages; empty if it need not.
std::string why_hands_off(const Inputs& inputs, const Backend& backend) {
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
    if (!backend.oddity.empty()) {
        return "it has " + backend.oddity;
    }
    if (backend.prealloc == false || !backend.reserve) {
        return backend.reserve ? "it has prealloc=off" : "it has reserve=off";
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

/// Why QEMU must make this guest's hugepage files itself; empty if we may.
std::string why_no_handover(const Inputs& inputs, const BackendPlan& item) {
    const auto& backends = inputs.guest.backends;
    const auto is_named_shared = [&](const Backend& other) {
        return other.is_guest_ram() && other.share && is_named(other, inputs.facts);
    };
    if (!inputs.settings.handover) {
        return "the hand-over is turned off";
    }
    if (item.store == Store::named_file) {
        return {};
    }
    // Such a migration skips every shared block, and ours would be one that nobody else can open.
    if (inputs.guest.ignores_shared ||
        std::any_of(backends.begin(), backends.end(), is_named_shared)) {
        return "the guest may be meant for an x-ignore-shared migration";
    }
    if (inputs.facts.free_descriptors.size() < most_descriptors(inputs.guest)) {
        return "the limit on open files leaves no room for a hand-over";
    }
    // The guard follows each discard with a short gap, and such a guest discards all the time.
    if (item.keeps_reservation && inputs.guest.devices.reports_free_pages &&
        !item.moved_to_hugepages) {
        return "with free page reporting, only a private mapping keeps its pages reserved";
    }
    if (item.keeps_reservation && !has_room_for_helpers(inputs)) {
        return "the limit on processes leaves no room for keeping its pages reserved";
    }
    if (item.keeps_reservation) {
        return inputs.facts.failed.guard;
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
        plan.problems.push_back({Kind::moving_unnamed_ram, {obstacle}});
    } else if (!obstacle.empty()) {
        plan.warnings.push_back({Kind::stays_ordinary, {backend.id, obstacle}});
    } else if (backend.size % page_size != 0) {
        plan.problems.push_back(
            {Kind::moving_odd_size, {backend.id, backend.size, Bytes{page_size}}});
    } else {
        item.moved_to_hugepages = true;
        item.page_size = page_size;
        item.store = Store::memfd;
    }
}

std::pair<Action, std::string> hugepage_action(const Inputs& inputs, const BackendPlan& item) {
    if (!inputs.facts.host.pools.contains(item.page_size)) {
        return {Action::leave, "this host has no pages of " + format_size(item.page_size)};
    }
    if (item.backend.size % item.page_size != 0) {
        return {Action::leave, "its size is not a multiple of its page size"};
    }
    if (const auto& failure = inputs.facts.failed.fill; !failure.empty()) {
        return {item.moved_to_hugepages ? Action::delegate : Action::leave, failure};
    }
    if (auto why = why_no_handover(inputs, item); !why.empty()) {
        return {Action::delegate, std::move(why)};
    }
    if (item.store == Store::named_file) {
        return {Action::fill, "a named hugetlbfs file, filled in place"};
    }
    return {Action::fill, item.moved_to_hugepages ? "moved to hugepages and handed over"
                                                  : "hugepages, handed over"};
}

std::pair<Action, std::string> ordinary_action(const Inputs& inputs, const BackendPlan& item) {
    const IdSet& named = item.backend.policy.nodes;
    if (!item.preallocates) {
        return {Action::leave, "ordinary memory, and no preallocation is asked for"};
    }
    if (!named.empty() && (named & inputs.facts.host.self.allowed_nodes).empty()) {
        return {Action::leave, "none of its host-nodes can be used"};
    }
    if (!item.backend.prealloc) {
        return {Action::delegate,
                fmt::format("ordinary memory, which {} would fault in on one thread",
                            inputs.guest.pins_for_dma ? "VFIO" : "mem-lock")};
    }
    return {Action::delegate, "ordinary memory, which QEMU fills faster in its own address space"};
}

/// The service's pages count against neither our cgroup nor a mount, so it must not dodge a limit.
bool may_be_supplied(const Facts& facts, const BackendPlan& item) {
    const auto& limits = facts.ledger.cgroup_limits;

    return facts.has_service && item.is_handed_over() && item.limited_mount.empty() &&
           std::none_of(limits.begin(), limits.end(),
                        [&](const auto& limit) { return limit.page_size == item.page_size; });
}

void infer_preallocation(const Inputs& inputs, BackendPlan& item) {
    const qemu::Guest& guest = inputs.guest;
    const Backend& backend = item.backend;
    const bool is_forced = backend.is_guest_ram() && (guest.pins_for_dma || guest.locks_memory);
    item.is_resident = is_forced || backend.prealloc.value_or(false);
    // mlockall passes over what a file system has no room for, where preallocation would fail.
    const bool is_in_a_file = item.page_size == 0 && (backend.type == Backend::Type::file ||
                                                      backend.type == Backend::Type::shm);
    item.preallocates = backend.prealloc.value_or(is_forced && guest.untouchable.empty() &&
                                                  (guest.pins_for_dma || !is_in_a_file));
    item.tolerates_holes = item.preallocates && !backend.prealloc && !guest.pins_for_dma;
}

/// The nodes of the rest of its guest node's RAM; else of the guest's devices, if it fits there.
IdSet near_nodes_of(const Inputs& inputs, const BackendPlan& item) {
    IdSet nodes;
    std::uint64_t bytes = 0;
    for (const Backend& other : inputs.guest.backends) {
        nodes |= other.is_guest_ram() && other.guest_node == item.backend.guest_node
                     ? other.policy.nodes
                     : IdSet{};
        bytes += other.is_guest_ram() ? other.size : 0;
    }
    IdSet devices = inputs.facts.device_nodes_under(item.backend.guest_node);
    devices = devices.empty() ? inputs.facts.device_nodes : devices;
    if (nodes.empty() &&
        prealloc::total_pages(only(growth_room(inputs.facts.host, 1), devices)) >= bytes) {
        nodes = devices;
    }
    return nodes & inputs.facts.host.self.allowed_nodes;
}

prealloc::MemoryPolicy binding_of(const Backend& backend, const prealloc::Host& host) {
    if (backend.policy.mode != prealloc::Policy::none) {
        return backend.policy;
    }
    return host.self.policy;
}

} // namespace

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
        const qemu::Guest& guest = inputs.guest;
        item.binding = binding_of(backend, inputs.facts.host);
        item.reason = why_hands_off(inputs, backend);
        find_store(inputs.facts, item);
        infer_preallocation(inputs, item);
        if (inputs.settings.hugepages != 0 && item.page_size == 0 && backend.is_guest_ram()) {
            move_to_hugepages(inputs, item, plan);
        } else if (inputs.settings.hugepages != 0 && backend.is_guest_ram() &&
                   item.page_size != inputs.settings.hugepages) {
            plan.warnings.push_back({Kind::keeps_page_size, {backend.id, Bytes{item.page_size}}});
        }
        item.keeps_reservation = guest.may_discard() && (!backend.share || item.moved_to_hugepages);
        if (item.reason.empty()) {
            std::tie(item.action, item.reason) =
                item.page_size != 0 ? hugepage_action(inputs, item) : ordinary_action(inputs, item);
        }
        const FailedSteps& failed = inputs.facts.failed;
        item.is_fallback = item.reason == failed.fill || item.reason == failed.guard;
        item.near_nodes = item.action == Action::delegate ? near_nodes_of(inputs, item) : IdSet{};
        item.supplied = may_be_supplied(inputs.facts, item);
        item.reason += item.supplied ? " from the service" : "";
        plan.backends.push_back(std::move(item));
    }
    if (inputs.guest.backends.empty() &&
        (inputs.settings.hugepages != 0 || inputs.settings.assigns_nodes())) {
        plan.problems.push_back({Kind::ram_size_unknown});
    }
}

} // namespace plan
