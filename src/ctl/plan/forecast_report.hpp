#pragma once

#include "ctl/plan/forecast.hpp"

namespace ctl {

[[nodiscard]] std::string forecast_text(const Forecast& forecast);
[[nodiscard]] std::string forecast_json(const Forecast& forecast);

} // namespace ctl
