#pragma once

#include "plan/plan.hpp"

namespace launch {

/// The plan for people, without its warnings and problems.
[[nodiscard]] std::string plan_table(const plan::Plan& plan);

} // namespace launch
