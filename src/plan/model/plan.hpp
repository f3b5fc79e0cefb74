#pragma once

#include "plan/model/facts.hpp"
#include "plan/model/pins.hpp"
#include "prealloc/fill.hpp"
#include "prealloc/system/sizes.hpp"
#include "qemu/rewrite.hpp"

#include <set>

namespace plan {

enum class Action { fill, delegate, leave };

[[nodiscard]] std::string_view action_name(Action action);

/// How a backend is filled: in QEMU's own mapping, or in a file before QEMU starts.
enum class Method { none, in_place, handover };

/// Empty for `Method::none`.
[[nodiscard]] std::string_view method_name(Method method);

/// Where a backend's hugepages live.
enum class Store { none, directory, memfd, named_file };

struct BackendPlan {
    qemu::Backend backend;
    Action action = Action::leave;
    Method method = Method::none; ///< for `Action::fill`
    Store store = Store::none;
    std::string reason;
    std::string why_foreground;  ///< if `--background-fill` cannot apply
    std::uint64_t page_size = 0; ///< 0 for ordinary memory
    std::string directory;       ///< for `Store::directory`; or the tmpfs that its file is on
    std::string limited_mount;   ///< its hugetlbfs, if that has size= or min_size=

    /// The policy in force: the backend's own, one that we assign, or the inherited one.
    prealloc::MemoryPolicy binding;
    /// Replaces `binding` on QEMU's command line, for pages that the guest touches first.
    std::optional<prealloc::MemoryPolicy> touch_policy;
    IdSet home;                 ///< where its pages belong, if it has no `binding`
    bool is_home_given = false; ///< by pins, a CPU mask or a device, and not by us

    prealloc::PageCounts shares; ///< new hugepages by node
    std::uint64_t present_pages = 0;
    std::vector<prealloc::Extent> extents;
    std::uint64_t extent_unit = 0; ///< what they count in: hugepages, or transparent huge pages
    IdSet spill_nodes;
    int fd = -1; ///< the number that QEMU inherits the file under

    bool is_resident = false;     ///< from the start, by preallocation, VFIO or `mem-lock`
    bool preallocates = false;    ///< as written, or because it will be resident anyway
    bool tolerates_holes = false; ///< neither its line nor VFIO asks, so QEMU lives without pages
    bool is_only_asked_by_option = false; ///< only `--prealloc always` asks
    bool is_host_ram = true; ///< and not a device's own memory, or the cache of a file on a disk
    bool lacks_room = false; ///< ordinary RAM that does not fit, and so is not touched or tuned
    bool has_small_pages = false; ///< it gets no transparent huge pages
    bool is_aligned = false;      ///< shared RAM whose mapping we align, so that it can have them
    bool is_collapsed = false;    ///< and whose huge pages we make
    bool moved_to_hugepages = false;
    bool nodes_assigned = false; ///< `binding` goes on QEMU's command line
    bool supplied = false;       ///< the service is asked for its file
    bool in_background = false;  ///< QEMU starts at once, and it is filled behind the guest
    bool is_fallback = false;    ///< its `reason` is the error of a step
    bool overcommits = false;
    bool reserves = true; ///< see `prealloc::FillJob::reserve`

    [[nodiscard]] std::uint64_t pages() const {
        return page_size == 0 ? 0 : prealloc::pages_for(backend.size, page_size);
    }
    /// True if too few pages is a reason to refuse, and not only to leave the backend alone.
    [[nodiscard]] bool must_fit() const {
        return (preallocates && !tolerates_holes) || moved_to_hugepages || nodes_assigned;
    }
    /// False where the kernel deals small pages out in turn, whatever the extents say.
    [[nodiscard]] bool has_fixed_places() const {
        return mapping_policy().mode != prealloc::Policy::interleave;
    }
    [[nodiscard]] bool is_handed_over() const { return method == Method::handover; }
    [[nodiscard]] bool is_in_place() const { return method == Method::in_place; }
    /// The one that QEMU gives the mapping, and not one that is inherited.
    [[nodiscard]] prealloc::MemoryPolicy mapping_policy() const {
        return touch_policy.value_or(nodes_assigned ? binding : backend.policy);
    }
    /// The job that fills it in a file.
    [[nodiscard]] prealloc::FillJob fill_job(int file = -1) const {
        return {file, backend.size, extent_unit, extents, spill_nodes, reserves};
    }
    /// `shares`, or for ordinary memory the same in pages of `base_page_size`.
    [[nodiscard]] PageCounts planned_pages(std::uint64_t base_page_size) const;
};

/// The hugepages that QEMU has once it has started.
struct QemuDemand {
    std::uint64_t resident_bytes = 0;
    std::uint64_t mapped_bytes = 0; ///< resident or only reserved
};

/// All that a launch will do.
struct Plan {
    std::vector<BackendPlan> backends;
    std::vector<DeviceSite> devices;
    std::uint64_t base_page_size = 0; ///< of the backends without hugepages
    prealloc::Crews crews;
    bool borrows_cpus = false; ///< the service lets the fill in place out of <emulatorpin>
    std::vector<prealloc::FillJob> warm_layout; ///< the files that stock could have been
    std::uint64_t stocked_bytes = 0;            ///< of those, what the stock has on the right nodes
    prealloc::PoolCounts growth;
    prealloc::PoolCounts left_to_qemu; ///< pages of backends that we leave, as far as we can tell
    bool qemu_takes_pages = false;     ///< from the pools, as it starts
    std::set<prealloc::PoolId> short_pools;
    std::map<int, IdSet> libvirts_pins; ///< of the vCPUs that we leave to them
    bool stops_numa_balancing = false;  ///< for this QEMU alone
    PinRules pin_rules;
    Pins pins;

    bool is_timed = false; ///< until the companion's monitor answers
    qemu::Argv argv;
    std::vector<qemu::TextFile> files;
    int monitor_fd = -1;             ///< QEMU's end of the companion's monitor; -1 without one
    std::uint64_t added_threads = 0; ///< that `argv` has QEMU make

    std::string why_unchanged; ///< if QEMU gets its own line for want of a plan
    std::string late_failure;  ///< of a step that goes on while the guest runs
    Notices warnings;
    Notices problems; ///< reasons to refuse

    /// The pools that pages will be taken from.
    [[nodiscard]] std::set<prealloc::PoolId> pools() const;
    [[nodiscard]] QemuDemand qemu_demand() const;
    /// What one page of page-table entries maps.
    [[nodiscard]] std::uint64_t transparent_page_size() const {
        return base_page_size / sizeof(std::uint64_t) * base_page_size;
    }
    [[nodiscard]] std::uint64_t page_size_of(const BackendPlan& item) const {
        return item.page_size != 0 ? item.page_size : base_page_size;
    }
    /// The pages that the companion fills and no lock covers: ordinary, or in the background.
    [[nodiscard]] prealloc::PoolCounts owed_pages() const;

    [[nodiscard]] bool fills_in_background() const;
    [[nodiscard]] bool fills_in_place() const;
    /// True if QEMU waits after `exec` for some of its memory to be filled.
    [[nodiscard]] bool fills_while_held() const;
    [[nodiscard]] bool pins_vcpus() const { return pin_rules.changes_masks(pins); }
};

/// By the launcher or by QEMU.
[[nodiscard]] prealloc::PoolCounts pages_taken_by(const Plan& plan);

} // namespace plan
