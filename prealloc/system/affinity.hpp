#pragma once

#include "prealloc/system/id_set.hpp"

#include <sys/types.h>

namespace prealloc {

/// The CPUs that `thread` may run on; 0 is the calling thread.
[[nodiscard]] IdSet get_affinity(pid_t thread = 0);

/// Sets the mask and returns what the kernel made of it, which a cpuset may have narrowed.
IdSet set_affinity(pid_t thread, const IdSet& cpus);

/// Gives a thread back the mask that `get_affinity` found. If that was all that its cpuset allows,
/// it goes on following the cpuset.
void restore_affinity(pid_t thread, const IdSet& cpus);

/// False if a filter or a security policy forbids this process to set CPU masks.
[[nodiscard]] bool may_set_affinity();

/// Those of `cpus` that this process's cpuset allows, whatever its present mask.
[[nodiscard]] IdSet reachable_cpus(const IdSet& cpus);

/// Puts the calling thread under the normal scheduler, if it has inherited a real-time policy.
void give_up_real_time();

} // namespace prealloc
