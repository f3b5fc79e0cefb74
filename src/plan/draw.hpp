#pragma once

#include "plan/budget.hpp"
#include "plan/shortage.hpp"

namespace plan {

/// The nodes of a backend's binding that this process may use; all of them if it has none.
[[nodiscard]] IdSet usable_nodes(const BackendPlan& item, const prealloc::Host& host);

/// Takes the pages of the backend `index` out of `budget` and sets its shares. Returns what is
/// short, if anything; the budget is then spoilt.
[[nodiscard]] std::string draw_pages(const Inputs& inputs, const Cure& cure,
                                     std::vector<BackendPlan>& backends, std::size_t index,
                                     Budget& budget);
} // namespace plan
