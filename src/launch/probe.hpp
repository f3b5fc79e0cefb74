#pragma once

#include "qemu/features.hpp"

#include <string>

namespace launch {

/// True for a binary that is itself a QEMU, from 7.2 on.
[[nodiscard]] bool is_recent_qemu(const std::string& program);

/// What the QEMU at `program` understands.
[[nodiscard]] qemu::Features probe_features(const std::string& program);

} // namespace launch
