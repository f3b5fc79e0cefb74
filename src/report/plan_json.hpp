#pragma once

#include "report/outcome.hpp"

#include <functional>

namespace report {

using TextSink = std::function<void(std::string_view)>;

void write_plan_json(const plan::Plan& plan, const TextSink& write);

/// The plan's fields, with `timings_ms` and `placement` beside them.
[[nodiscard]] std::string report_json(const Outcome& outcome);

} // namespace report
