#pragma once

#include "report/outcome.hpp"

#include <nlohmann/json_fwd.hpp>

#include <functional>

namespace report {

using TextSink = std::function<void(std::string_view)>;

[[nodiscard]] nlohmann::ordered_json devices_json(const std::vector<plan::DeviceSite>& devices);

void write_plan_json(const plan::Plan& plan, const TextSink& write);

/// The plan's fields, with `timings_ms` and `placement` beside them.
[[nodiscard]] std::string report_json(const Outcome& outcome);

} // namespace report
