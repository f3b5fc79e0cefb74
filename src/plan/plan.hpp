#pragma once

#include "plan/facts.hpp"
#include "plan/pins.hpp"
#include "prealloc/fill.hpp"
#include "prealloc/sizes.hpp"
#include "qemu/rewrite.hpp"

#include <set>

namespace plan {

enum class Action { fill, delegate, leave };

[[nodiscard]] std::string_view action_name(Action action);

/// Where a backend's hugepages live.
enum class Store { none, directory, memfd, named_file };

struct BackendPlan {
    qemu::Backend backend;
    Action action = Action::leave;
    Store store = Store::none;
    std::string reason;
    std::string why_foreground;  ///< if `--background-fill` cannot apply
    std::uint64_t page_size = 0; ///< 0 for ordinary memory
    std::string directory;       ///< for `Store::directory`
    std::string limited_mount;   ///< its hugetlbfs, if that has size= or min_size=

    /// The policy in force: the backend's own, one that we assign, or the inherited one.
    prealloc::MemoryPolicy binding;
    /// Replaces `binding` on QEMU's command line, for pages that the guest touches first.
    std::optional<prealloc::MemoryPolicy> touch_policy;
    IdSet favoured_nodes; ///< where unbound pages should go, to be near dedicated CPUs
    IdSet near_nodes;     ///< where unbound ordinary RAM is best zeroed from

    prealloc::PageCounts shares; ///< new pages by node
    std::uint64_t present_pages = 0;
    std::vector<prealloc::Extent> extents;
    IdSet spill_nodes;
    int fd = -1; ///< the number that QEMU inherits the file under

    bool is_resident = false;       ///< from the start, by preallocation, VFIO or `mem-lock`
    bool preallocates = false;      ///< as written, or because it will be resident anyway
    bool tolerates_holes = false;   ///< `mem-lock` alone asks for it, and lives with missing pages
    bool keeps_reservation = false; ///< under plain QEMU, a discard would not cost it its pages
    bool moved_to_hugepages = false;
    bool nodes_assigned = false; ///< `binding` goes on QEMU's command line
    bool supplied = false;       ///< the service is asked for its file
    bool in_background = false;  ///< QEMU starts at once, and the file is filled behind it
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
    [[nodiscard]] bool is_handed_over() const {
        return action == Action::fill && store != Store::named_file;
    }
};

/// The hugepages that QEMU has once it has started.
struct QemuDemand {
    std::uint64_t resident_bytes = 0;
    std::uint64_t mapped_bytes = 0; ///< resident or only reserved
};

/// All that a launch will do.
struct Plan {
    std::vector<BackendPlan> backends;
    std::uint64_t base_page_size = 0; ///< of the backends without hugepages
    prealloc::Crews crews;
    prealloc::PoolCounts growth;
    prealloc::PoolCounts left_to_qemu; ///< pages of backends that we leave, as far as we can tell
    bool qemu_takes_pages = false;     ///< from the pools, as it starts
    std::set<prealloc::PoolId> short_pools;
    PinRules pin_rules;
    Pins pins;

    qemu::Argv argv;
    std::vector<qemu::TextFile> files;
    int monitor_fd = -1; ///< QEMU's end of the pinner's socket; -1 without a companion
    qemu::Features needs{false, false}; ///< what `argv` asks of QEMU
    std::uint64_t added_threads = 0;    ///< that `argv` has QEMU make

    Notices warnings;
    Notices problems; ///< reasons to refuse

    /// The pools that pages will be taken from.
    [[nodiscard]] std::set<prealloc::PoolId> pools() const;
    [[nodiscard]] QemuDemand qemu_demand() const;

    [[nodiscard]] bool fills_in_background() const;
    /// True if the launcher itself faults in every page, so that its fill can also grow the pools.
    [[nodiscard]] bool may_grow_by_filling() const;
};

[[nodiscard]] Plan make_plan(const Inputs& inputs);

/// False if the plan will need no pool. Of the facts, it reads only the paths and the page sizes.
[[nodiscard]] bool may_use_hugepages(const Inputs& inputs);

/// The plan that starts `argv` as it is.
[[nodiscard]] Plan unchanged_plan(const qemu::Argv& argv, const std::string& why);

} // namespace plan
