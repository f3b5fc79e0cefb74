#pragma once

#include "plan/plan.hpp"
#include "service/protocol.hpp"

namespace service {

/// The files that a launch of this command line would order. The stock of `stock` that is staged
/// under the guest's own name counts as free. Throws if there are none, or they do not fit.
[[nodiscard]] std::vector<prealloc::FillJob> files_wanted_by(const qemu::Argv& argv,
                                                             const plan::Settings& settings,
                                                             const std::vector<StockEntry>& stock);

} // namespace service
