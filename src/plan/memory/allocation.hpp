#pragma once

#include "plan/model/ledger.hpp"

namespace plan {

using prealloc::IdSet;

/// New pages for one file.
struct PageDemand {
    enum class Need {
        certain,  ///< served first
        optional, ///< served next
        leftover  ///< reserves nothing, takes what remains, and is never short
    };

    std::uint64_t page_size = 0;
    std::uint64_t pages = 0;
    prealloc::MemoryPolicy binding = {};
    Need need = Need::certain;
    /// Unbound pages go here as far as they fit, and then to the nearest nodes.
    IdSet home = {};
    std::string mount = {}; ///< its hugetlbfs, if that has limits
    /// A file that was mapped before keeps its reservation, but the kernel does not say so.
    bool may_hold_reservation = false;
    bool goes_first = true; ///< as boot RAM does before a DIMM
};

/// Demands for exactly these pages, each on its own node.
[[nodiscard]] std::vector<PageDemand> exact_demands(const prealloc::PoolCounts& pages);

struct Shortage {
    enum class Cause { unusable_nodes, nodes, reservations, cgroup, mount };

    Cause cause = Cause::nodes;
    IdSet nodes;
    std::uint64_t free = 0;
    std::string account = {};      ///< the cgroup's file, or the mount point
    std::uint64_t limit_bytes = 0; ///< of that account
    bool is_host_wide = false;     ///< no placement would help, so a mere `mmap` fails too
};

/// What one demand gets: shares or a shortage.
struct Grant {
    PageCounts shares;
    IdSet spill_nodes;        ///< where its pages may go if a node turns out to be dry
    bool overcommits = false; ///< some pages are not in the pool until they are touched
    std::optional<Shortage> shortage;
};

struct Allocation {
    std::vector<Grant> grants;       ///< in the order of the demands
    prealloc::PoolCounts growth;     ///< to add to the pools first
    prealloc::PoolCounts from_stock; ///< that the stock must give up for them

    /// The first demand that is short, by its index.
    [[nodiscard]] std::optional<std::size_t> first_short() const;
};

enum class Growth { forbidden, allowed };

/// The one function that decides whether pages suffice. A demand that is short takes nothing.
/// Of `host` it reads only the nodes' layout and the process's confinement.
[[nodiscard]] Allocation allocate_pages(const Ledger& ledger, const prealloc::Host& host,
                                        const std::vector<PageDemand>& demands, Growth growth);

/// The nodes of a binding that this process may use; all of them if there is none.
[[nodiscard]] IdSet usable_nodes(const prealloc::MemoryPolicy& binding, const prealloc::Host& host);

} // namespace plan
