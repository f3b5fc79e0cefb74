#include "prealloc/pools/pools.hpp"

#include "prealloc/system/sizes.hpp"

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace prealloc {
namespace {

constexpr const char* nodes_directory = "/sys/devices/system/node";

std::optional<NodePool> read_node_pool(const Sysroot& root, const std::string& directory) {
    const auto free = root.number(directory + "/free_hugepages");
    if (!free) {
        return std::nullopt;
    }
    const auto read = [&] {
        return NodePool{root.number(directory + "/nr_hugepages").value_or(*free), *free,
                        root.number(directory + "/surplus_hugepages").value_or(0)};
    };
    // Surplus pages leave both counters as they are freed, so only two equal readings belong
    // together.
    constexpr int attempts = 10000;
    NodePool counts = read();
    for (int attempt = 0; attempt < attempts; ++attempt) {
        const NodePool again = read();
        if (again == counts) {
            break;
        }
        counts = again;
    }
    return counts;
}

Pool read_pool_once(const Sysroot& root, std::uint64_t page_size) {
    const std::string directory = host_pool_directory(page_size);
    const auto reserved_at_first = root.number(directory + "/resv_hugepages").value_or(0);
    Pool pool;
    for (const int node : read_node_ids(root)) {
        if (const auto counts = read_node_pool(root, pool_directory(root, {page_size, node}))) {
            pool.nodes[node] = *counts;
        }
    }
    // Read after the free pages: while someone else's fill lowers both, this order shows too many
    // as unreserved, by `just_taken` at most.
    pool.reserved = root.number(directory + "/resv_hugepages").value_or(0);
    // No host has so many: the counter has run below zero.
    pool.is_miscounted = pool.reserved > (std::uint64_t{1} << 56) / page_size;
    pool.just_taken = left_after(reserved_at_first, pool.reserved);
    pool.reserved = pool.is_miscounted ? 0 : pool.reserved;
    pool.overcommit = root.number(directory + "/nr_overcommit_hugepages").value_or(0);
    return pool;
}

} // namespace

std::uint64_t total_pages(const PageCounts& counts) {
    std::uint64_t total = 0;
    for (const auto& [node, pages] : counts) {
        total += pages;
    }
    return total;
}

IdSet nodes_of(const PageCounts& counts) {
    IdSet nodes;
    for (const auto& [node, pages] : counts) {
        if (pages > 0) {
            nodes.insert(node);
        }
    }
    return nodes;
}

std::uint64_t NodePool::persistent() const {
    return left_after(total, surplus);
}

NodePool Pool::on(int node) const {
    const auto found = nodes.find(node);
    return found == nodes.end() ? NodePool{} : found->second;
}

std::uint64_t Pool::free() const {
    std::uint64_t pages = 0;
    for (const auto& [node, pool] : nodes) {
        pages += pool.free;
    }
    return pages;
}

std::uint64_t Pool::unreserved() const {
    return left_after(free(), reserved);
}

std::uint64_t Pool::overcommit_room() const {
    std::uint64_t room = overcommit;
    for (const auto& [node, pool] : nodes) {
        room = left_after(room, pool.surplus);
    }
    return room;
}

std::string host_pool_directory(std::uint64_t page_size) {
    return fmt::format("/sys/kernel/mm/hugepages/hugepages-{}kB", page_size / KiB);
}

std::string pool_directory(PoolId pool) {
    return fmt::format("{}/node{}/hugepages/hugepages-{}kB", nodes_directory, pool.node,
                       pool.page_size / KiB);
}

std::string pool_directory(const Sysroot& root, PoolId pool) {
    // The directory may be there and empty, where a container masks it.
    const bool has_numa = ::access(root.path(pool_directory(pool)).c_str(), F_OK) == 0 ||
                          !root.numbered(nodes_directory, "node").empty();
    return has_numa ? pool_directory(pool) : host_pool_directory(pool.page_size);
}

IdSet read_node_ids(const Sysroot& root) {
    IdSet nodes;
    for (const auto id : root.numbered(nodes_directory, "node")) {
        nodes.insert(static_cast<int>(id));
    }
    return nodes.empty() ? IdSet{0} : nodes;
}

Pool read_pool(const Sysroot& root, std::uint64_t page_size) {
    // A reading that falls between two pages of a fill is exact. A fast fill leaves no such gap.
    constexpr int attempts = 10;
    Pool pool = read_pool_once(root, page_size);
    for (int attempt = 1; attempt < attempts && pool.just_taken > 0; ++attempt) {
        pool = read_pool_once(root, page_size);
    }
    return pool;
}

std::map<std::uint64_t, Pool> read_pools(const Sysroot& root) {
    std::vector<std::string> directories{"/sys/kernel/mm/hugepages"};
    for (const int node : read_node_ids(root)) {
        directories.push_back(fmt::format("{}/node{}/hugepages", nodes_directory, node));
    }
    std::map<std::uint64_t, Pool> pools;
    for (const auto& directory : directories) {
        for (const auto kib : root.numbered(directory, "hugepages-", "kB")) {
            if (kib > 0 && !pools.contains(kib * KiB)) {
                pools[kib * KiB] = read_pool(root, kib * KiB);
            }
        }
    }
    return pools;
}

void add_pages(PoolCounts& counts, std::uint64_t page_size, const PageCounts& more) {
    for (const auto& [node, pages] : more) {
        counts[{page_size, node}] += pages;
    }
}

std::set<PoolId> pools_in(const PoolCounts& counts) {
    std::set<PoolId> pools;
    for (const auto& [pool, pages] : counts) {
        pools.insert(pool);
    }
    return pools;
}

std::uint64_t pages_in_pools(const PoolCounts& pools) {
    std::uint64_t pages = 0;
    for (const auto& [id, count] : pools) {
        pages += Sysroot().number(pool_directory({}, id) + "/nr_hugepages").value_or(0);
    }
    return pages;
}

std::uint64_t unreserved_bytes() {
    std::uint64_t bytes = 0;
    for (const auto& [page_size, pool] : read_pools({})) {
        bytes += pool.unreserved() * page_size;
    }
    return bytes;
}

std::uint64_t bytes_grown_and_filled() {
    std::uint64_t bytes = 0;
    for (const auto& [page_size, pool] : read_pools({})) {
        for (const auto& [node, pages] : pool.nodes) {
            bytes += left_after(2 * pages.total, pages.free) * page_size;
        }
    }
    return bytes;
}

} // namespace prealloc
