#pragma once

#include "prealloc/system/id_set.hpp"

namespace prealloc {

enum class Policy { none, preferred, bind, interleave };

/// The name that QEMU and numactl use: "default", "preferred", "bind" or "interleave".
[[nodiscard]] std::string_view policy_name(Policy policy);

struct MemoryPolicy {
    Policy mode = Policy::none;
    IdSet nodes;

    bool operator==(const MemoryPolicy&) const = default;
};

/// The calling thread's policy; none if the kernel will not say.
[[nodiscard]] MemoryPolicy inherited_policy(const IdSet& allowed_nodes);

/// False if `mbind` is forbidden, as in many containers, or the kernel has no NUMA.
[[nodiscard]] bool may_bind_memory();

/// The nodes that the calling thread's cpuset allows; none if the kernel will not say.
[[nodiscard]] IdSet allowed_nodes();

/// Gives the calling thread a `bind` or a `preferred` policy. False if the kernel refuses.
bool set_thread_policy(const MemoryPolicy& policy);

/// Says outright that the calling thread's pages go where it runs. That is the default, but NUMA
/// balancing leaves a process with any policy alone. It lasts through `exec`.
void opt_out_of_numa_balancing();

} // namespace prealloc
