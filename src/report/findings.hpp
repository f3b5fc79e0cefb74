#pragma once

#include "doctor/checks.hpp"

namespace report {

[[nodiscard]] std::string findings_text(const doctor::Findings& findings);
[[nodiscard]] std::string findings_json(const doctor::Findings& findings);

} // namespace report
