#pragma once

#include "qemu/features.hpp"

#include <string>

namespace survey {

/// What the QEMU at `program` understands.
[[nodiscard]] qemu::Features probe_features(const std::string& program);

} // namespace survey
