#pragma once

#include "plan/memory/budget.hpp"

namespace plan {

/// Takes the pages of demand number `index` out of `budget`, which a shortage leaves spoilt.
/// `grants` has what the demands before it got.
[[nodiscard]] Grant serve_demand(const Ledger& ledger, const prealloc::Host& host,
                                 const std::vector<PageDemand>& demands,
                                 const std::vector<Grant>& grants, std::size_t index,
                                 Budget& budget);

} // namespace plan
