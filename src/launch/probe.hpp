#pragma once

#include "qemu/features.hpp"

#include <string>

namespace launch {

/// What the QEMU at `program` understands of backends.
[[nodiscard]] qemu::Features probe_features(const std::string& program);

[[nodiscard]] bool has_monitor_objects(const std::string& program);

} // namespace launch
