#pragma once

#include "companion/qemu_process.hpp"
#include "companion/start.hpp"

namespace companion {

/// Asks the kernel on which nodes the filled ordinary RAM is, and how much is in huge pages.
void verify_ordinary_ram(const Targets& targets, const QemuProcess& qemu, Start& start);

} // namespace companion
