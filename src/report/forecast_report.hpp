#pragma once

#include "libvirt/forecast.hpp"

namespace report {

[[nodiscard]] std::string forecast_text(const libvirt::Forecast& forecast);
[[nodiscard]] std::string forecast_json(const libvirt::Forecast& forecast);

} // namespace report
