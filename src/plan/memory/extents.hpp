#pragma once

#include "plan/model/plan.hpp"

namespace plan {

/// Turns a backend's `shares`, in its `extent_unit`, into ranges. `nodes` are the usable
/// ones of its binding.
[[nodiscard]] std::vector<prealloc::Extent> lay_out(const BackendPlan& item,
                                                    const PageCounts& shares, const IdSet& nodes);

} // namespace plan
