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

/// Takes `demand` out of what `nodes` have, evenly.
void take_from(Supply& supply, const Demand& demand, const IdSet& nodes);

/// Where the nodes may be chosen, and which to choose if all else is equal.
struct Choice {
    IdSet candidates;
    IdSet favoured;
    IdSet in_use; ///< by other parts of the guest
};

/// Nodes for each demand; nothing if the candidates do not hold it all.
///
/// In order of weight: few demands split over nodes, few nodes shared by two demands, close to the
/// favoured nodes, close to each other, the emptiest, low ids.
[[nodiscard]] std::optional<std::vector<IdSet>> choose_nodes(const prealloc::Host& host,
                                                             const Choice& choice,
                                                             const std::vector<Demand>& demands,
                                                             const Supply& supply);

/// Those of `home` and of the candidates nearest to it that it takes to hold `demand`; nothing if
/// all of them do not.
[[nodiscard]] std::optional<IdSet> widen_to_fit(const prealloc::Host& host, const IdSet& home,
                                                const IdSet& candidates, Demand demand,
                                                const Supply& supply);

} // namespace plan
