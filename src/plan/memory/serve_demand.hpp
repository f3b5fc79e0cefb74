#pragma once

#include "plan/memory/budget.hpp"

namespace plan {

/// Takes the pages of demand number `index` out of `budget`, which a shortage leaves spoilt.

[[nodiscard]] Grant serve_demand(const Ledger& ledger, const prealloc::Host& host,
                                 const PageDemand& demand, std::size_t index, Budget& budget);

} // namespace plan
