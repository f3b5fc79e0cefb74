#pragma once

#include "plan/plan.hpp"

namespace plan {

/// Turns a backend's shares into ranges of its file. `nodes` are the usable ones of its binding.
[[nodiscard]] std::vector<prealloc::Extent> lay_out(const BackendPlan& item, const IdSet& nodes);

} // namespace plan
