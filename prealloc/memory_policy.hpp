#pragma once

#include "prealloc/id_set.hpp"

namespace prealloc {

enum class Policy { none, preferred, bind, interleave };

/// The name that QEMU and numactl use: "default", "preferred", "bind" or "interleave".
[[nodiscard]] std::string_view policy_name(Policy policy);

struct MemoryPolicy {
    Policy mode = Policy::none;
    IdSet nodes;
};

/// The calling thread's policy; none if the kernel will not say.
[[nodiscard]] MemoryPolicy inherited_policy(const IdSet& allowed_nodes);

/// False if `mbind` is forbidden, as in many containers, or the kernel has no NUMA.
[[nodiscard]] bool may_bind_memory();

/// Confines the calling thread's new pages to `nodes`. False if the kernel refuses.
bool bind_thread_memory(const IdSet& nodes);

} // namespace prealloc
