#pragma once

#include "plan/model/plan.hpp"

namespace report {

/// The plan for people, without its warnings and problems.
[[nodiscard]] std::string plan_tables(const plan::Plan& plan);
[[nodiscard]] std::string plan_command_line(const plan::Plan& plan);

} // namespace report
