#include "plan/model/room.hpp"

#include "plan/model/page_counts.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::left_after;
using prealloc::MiB;

/// The kernel counts its watermarks and the cache that is in use as spare, but cannot give them.
std::uint64_t margin_of(std::uint64_t capacity, std::uint64_t spare) {
    return std::max(std::clamp(capacity / 16, 64 * MiB, 256 * MiB), spare / 100);
}

} // namespace

Room::Room(const prealloc::Host& host, const std::vector<prealloc::MemoryLimit>& limits,
           const std::map<std::string, prealloc::PathFacts>& paths, const prealloc::Owed& owed) {
    constexpr std::uint64_t unknown = std::uint64_t{1} << 50;
    for (const int id : host.memory_nodes()) {
        const prealloc::Node& node = host.nodes.at(id);
        auto spare = node.spare_bytes.value_or(unknown);
        auto& capacity = capacity_bytes[id] = node.total_bytes.value_or(spare);
        for (const auto& [page_size, pool] :
             node.total_bytes ? host.pools : decltype(host.pools){}) {
            capacity = left_after(capacity, pool.on(id).total * page_size);
        }
        for (const auto& [pool, pages] : owed.pages) {
            const bool is_ordinary = pool.node == id && !host.pools.contains(pool.page_size);
            spare = left_after(spare, is_ordinary ? pages * pool.page_size : 0);
        }
        free_bytes[id] = left_after(spare, margin_of(capacity, spare));
    }
    const auto limit = [&](const std::string& name, std::uint64_t key, std::uint64_t size,
                           std::uint64_t used) {
        const auto more = owed.bytes_by_limit.find(key);
        return Limit{name, key, size,
                     used + (more != owed.bytes_by_limit.end() ? more->second : 0)};
    };
    for (const auto& each : limits) {
        cgroups.push_back(limit(each.file, prealloc::limit_key(each.inode, false), each.limit_bytes,
                                each.used_bytes));
    }
    for (const auto& [name, path] : paths) {
        if (path.tmpfs_bytes) {
            tmpfs[path.mount_point] =
                limit(path.mount_point, prealloc::limit_key(path.tmpfs_device, true),
                      *path.tmpfs_bytes, left_after(*path.tmpfs_bytes, path.tmpfs_free_bytes));
        }
    }
}

std::uint64_t Room::free_on(const prealloc::IdSet& nodes) const {
    return prealloc::total_pages(only(free_bytes, nodes));
}

std::uint64_t Room::when_idle(const prealloc::IdSet& nodes) const {
    std::uint64_t bytes = 0;
    for (const auto& [node, capacity] : only(capacity_bytes, nodes)) {
        bytes += left_after(capacity, margin_of(capacity, capacity));
    }
    return bytes;
}

PageCounts Room::in_pages_of(std::uint64_t page_size) const {
    PageCounts pages = free_bytes;
    for (auto& [node, count] : pages) {
        count /= page_size;
    }
    return pages;
}

Room Room::with_half_the_margins() const {
    Room wider = *this;
    for (auto& [node, bytes] : wider.free_bytes) {
        bytes += bytes > 0 ? margin_of(capacity_bytes.at(node), bytes) / 2 : 0;
    }
    for (Limit& limit : wider.cgroups) {
        limit.size_bytes += qemus_own_bytes / 2;
    }
    return wider;
}

} // namespace plan
