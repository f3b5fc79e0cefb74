#pragma once

#include "ctl/doctor/checks.hpp"

namespace doctor {

[[nodiscard]] std::string findings_text(const Findings& findings);
[[nodiscard]] std::string findings_json(const Findings& findings);

} // namespace doctor
