// RAM that is bound strictly cannot go to another node when its own is full, so the kernel kills a
// guest instead. RAM that is not preallocated gives no sign of that at the start.
#pragma once

#include "plan/model/plan.hpp"

namespace ctl {

/// Ordinary RAM that may be only on some of the host's nodes.
struct StrictBinding {
    std::string guest;
    prealloc::IdSet nodes;
    std::uint64_t bytes = 0;
};

/// Nodes that have less ordinary RAM than is bound to them.
struct OverboundNodes {
    std::vector<std::string> guests;
    std::uint64_t bound_bytes = 0;
    std::uint64_t capacity_bytes = 0;
};

[[nodiscard]] std::vector<StrictBinding> strict_bindings_of(const std::string& guest,
                                                            const plan::Plan& plan,
                                                            const prealloc::Host& host,
                                                            const plan::Settings& settings);

/// What is bound to several nodes counts for each in equal parts.
[[nodiscard]] prealloc::PageCounts bound_bytes_by_node(const std::vector<StrictBinding>& bindings);

[[nodiscard]] std::map<prealloc::IdSet, OverboundNodes>
find_overbound_nodes(const std::vector<StrictBinding>& bindings,
                     const prealloc::PageCounts& capacity_bytes);

} // namespace ctl
