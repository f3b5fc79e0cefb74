#pragma once

#include "config/options.hpp"
#include "steal/governor.hpp"

namespace config {

/// The options of `govern`, and the keys of `[govern]`.
[[nodiscard]] const Options<steal::GovernorSettings>& govern_options();

} // namespace config
