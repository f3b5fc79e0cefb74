#pragma once

#include "ctl/govern/policy.hpp"

#include <chrono>
#include <functional>

namespace govern {

/// Packs a guest's tasks onto fewer cores while steal is high. Runs until SIGTERM, SIGINT or
/// SIGHUP, or until the kernel's own governor appears, and restores everything before it returns or
/// throws.
void run_governor(const prealloc::Sysroot& root, const config::GovernorSettings& settings,
                  const std::function<void(const std::string&)>& log);

} // namespace govern
