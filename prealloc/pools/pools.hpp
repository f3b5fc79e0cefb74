#pragma once

#include "prealloc/system/sysroot.hpp"

#include <map>
#include <set>

namespace prealloc {

/// Pages by node id.
using PageCounts = std::map<int, std::uint64_t>;

[[nodiscard]] std::uint64_t total_pages(const PageCounts& counts);
/// The nodes whose count is not zero.
[[nodiscard]] IdSet nodes_of(const PageCounts& counts);

/// One node's pages of one size. `total` includes `surplus`; `free` ignores reservations.
struct NodePool {
    std::uint64_t total = 0;
    std::uint64_t free = 0;
    std::uint64_t surplus = 0;

    [[nodiscard]] std::uint64_t persistent() const;
    bool operator==(const NodePool&) const = default;
};

/// The host's pages of one size. Reservations and overcommit exist only for the host as a whole.
struct Pool {
    std::map<int, NodePool> nodes;
    std::uint64_t reserved = 0;
    std::uint64_t overcommit = 0;
    bool is_miscounted = false; ///< the kernel's count of reservations is impossible, and left out
    /// Reservations that a running fill used up while the free pages were being counted.
    std::uint64_t just_taken = 0;

    [[nodiscard]] NodePool on(int node) const;
    [[nodiscard]] std::uint64_t free() const;
    [[nodiscard]] std::uint64_t unreserved() const;
    /// How many more pages the kernel may add on demand.
    [[nodiscard]] std::uint64_t overcommit_room() const;
    bool operator==(const Pool&) const = default;
};

/// Names one node's pool of one page size.
struct PoolId {
    std::uint64_t page_size = 0;
    int node = 0;

    bool operator==(const PoolId&) const = default;
    bool operator<(const PoolId& other) const {
        return page_size != other.page_size ? page_size < other.page_size : node < other.node;
    }
};

/// Pages by pool.
using PoolCounts = std::map<PoolId, std::uint64_t>;

void add_pages(PoolCounts& counts, std::uint64_t page_size, const PageCounts& more);
[[nodiscard]] std::set<PoolId> pools_in(const PoolCounts& counts);

/// The pool's sysfs directory on a kernel with NUMA.
[[nodiscard]] std::string pool_directory(PoolId pool);
/// The same on `root`, where a kernel without NUMA has only the host-wide directory.
[[nodiscard]] std::string pool_directory(const Sysroot& root, PoolId pool);

/// The sysfs directory of the host-wide figures.
[[nodiscard]] std::string host_pool_directory(std::uint64_t page_size);

/// Node ids, ascending. A kernel without NUMA counts as having node 0.
[[nodiscard]] IdSet read_node_ids(const Sysroot& root);

[[nodiscard]] Pool read_pool(const Sysroot& root, std::uint64_t page_size);

/// Every pool, by page size.
[[nodiscard]] std::map<std::uint64_t, Pool> read_pools(const Sysroot& root);

/// The size of those pools, which shows how a growth is getting on.
[[nodiscard]] std::uint64_t pages_in_pools(const PoolCounts& pools);
/// What all pools have free and unreserved, which shows how a freeing is getting on.
[[nodiscard]] std::uint64_t unreserved_bytes();
/// A figure for the whole host that rises with growth and with a fill alike.
[[nodiscard]] std::uint64_t bytes_grown_and_filled();

} // namespace prealloc
