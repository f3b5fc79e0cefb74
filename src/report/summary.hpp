#pragma once

#include "report/outcome.hpp"

namespace report {

/// One line on what was done. If nothing was, it says why, unless a warning has.
[[nodiscard]] std::string summary(const Outcome& outcome);

} // namespace report
