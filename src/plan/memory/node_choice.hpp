#pragma once

#include "plan/model/ledger.hpp"
#include "plan/model/notice.hpp"

namespace plan {

using prealloc::IdSet;

/// Something that a node has, and a guest needs.
struct Resource {
    enum class Kind { ordinary_bytes, cpus, hugepages };
    Kind kind = Kind::hugepages;
    std::uint64_t page_size = 0;

    bool operator==(const Resource&) const = default;
    bool operator<(const Resource& other) const {
        return std::pair(kind, page_size) < std::pair(other.kind, other.page_size);
    }
};
inline constexpr Resource ordinary_bytes{Resource::Kind::ordinary_bytes};
inline constexpr Resource cpu_count{Resource::Kind::cpus};
[[nodiscard]] inline Resource hugepages_of(std::uint64_t page_size) {
    return {Resource::Kind::hugepages, page_size};
}

/// How much of each one part of a guest needs.
using Demand = std::map<Resource, std::uint64_t>;
/// How much of each the nodes have.
using Supply = std::map<Resource, PageCounts>;

/// Nodes for each demand, out of `candidates`; nothing if they do not hold it all.
///
/// In order of weight: few demands split over nodes, few nodes, close to `favoured`, close to
/// each other, the most left over, low ids.
[[nodiscard]] std::optional<std::vector<IdSet>>
choose_nodes(const prealloc::Host& host, const IdSet& candidates, const IdSet& favoured,
             const std::vector<Demand>& demands, const Supply& supply);

} // namespace plan
