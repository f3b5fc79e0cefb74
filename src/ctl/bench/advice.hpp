#pragma once

#include "ctl/bench/start.hpp"

namespace bench {

/// For each case that the guest can be given, says which setting gives it, and whether it has that.
void add_advice(const StandIn& guest, const StartSettings& settings, std::vector<StartCase>& cases);

} // namespace bench
