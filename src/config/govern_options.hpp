#pragma once

#include "config/options.hpp"

#include <chrono>

namespace config {

/// Percentages of steal.
struct Marks {
    double high = 4;
    double low = 1.5;
};

struct GovernorSettings {
    std::vector<std::string> cgroups{"/system.slice", "/user.slice"};
    Marks marks;
    std::chrono::milliseconds interval{1000};
    bool dry_run = false;
};

/// The options of `govern`, and the keys of `[govern]`.
[[nodiscard]] const Options<GovernorSettings>& govern_options();

} // namespace config
