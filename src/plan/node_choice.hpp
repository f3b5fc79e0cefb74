#pragma once

#include "plan/ledger.hpp"

namespace plan {

using prealloc::IdSet;

/// Kinds of thing that a node has. Any other value is a page size, counted in pages.
inline constexpr std::uint64_t ordinary_bytes = 0;
inline constexpr std::uint64_t cpu_count = 1;
inline constexpr std::uint64_t unpromised_bytes = 2; ///< ordinary, and no guest is bound to them

/// How much of each kind one part of a guest needs.
using Demand = std::map<std::uint64_t, std::uint64_t>;
/// How much of each kind each node has.
using Supply = std::map<std::uint64_t, PageCounts>;

/// Nodes for each demand, out of `candidates`; nothing if they do not hold it all.
///
/// In order of weight: few demands split over nodes, few nodes, close to `favoured`, close to
/// each other, the most left over, low ids.
[[nodiscard]] std::optional<std::vector<IdSet>>
choose_nodes(const prealloc::Host& host, const IdSet& candidates, const IdSet& favoured,
             const std::vector<Demand>& demands, const Supply& supply);

} // namespace plan
