#pragma once

#include "prealloc/pools/pools.hpp"

namespace plan {

using prealloc::PageCounts;

[[nodiscard]] std::uint64_t count_on(const PageCounts& counts, int node);

/// The entries of `counts` for `nodes`, with zero for any it lacks.
[[nodiscard]] PageCounts only(const PageCounts& counts, const prealloc::IdSet& nodes);

/// Deals `amount` over the nodes of `room`, none above its room, so that with what they have in
/// `base` they end as even as they can. Deals less if the room runs out; odd ones go to low ids.
[[nodiscard]] PageCounts spread(std::uint64_t amount, const PageCounts& room,
                                const PageCounts& base = {});

/// How many of `pages` fall to each of `nodes` when page i goes to node i mod n.
[[nodiscard]] PageCounts interleaved_counts(std::uint64_t pages, const prealloc::IdSet& nodes);

void add_to(PageCounts& counts, const PageCounts& more);
void take_from(PageCounts& counts, const PageCounts& less);

} // namespace plan
