#pragma once

#include "service/stock.hpp"

namespace service {

/// Whoever shrinks a pool wants its memory back, but the kernel only marks pages that are in use as
/// surplus. This frees as many of the stock. No event tells of a shrinking, so it looks every two
/// seconds while there is stock.
Task<> give_up_surplus(Stock& stock, const Log& log);

} // namespace service
