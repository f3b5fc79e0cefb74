// What the companion learns only after `exec`, and the parts of the plan that it makes again for
// it.
#pragma once

#include "companion/qemu_process.hpp"
#include "companion/start.hpp"

namespace companion {

/// Places the ordinary RAM again if QEMU's cpuset has changed since the plan, or a node has lost
/// its room. Throws if hugepages are planned outside that cpuset.
void follow_qemu(Start& start, const QemuProcess& qemu);

/// Has the service move us out of libvirt's `emulator` cgroup, if the plan counts on that, and
/// plans the crews again for the CPUs that this really gives.
void borrow_cpus(Start& start);

} // namespace companion
