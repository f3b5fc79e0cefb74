#pragma once

#include "config/options.hpp"
#include "plan/model/settings.hpp"
#include "warm/protocol.hpp"

namespace config {

/// The settings of one launch, and what only the command line cares about.
struct Choices {
    plan::Settings settings;
    bool enabled = true;
    std::string socket = warm::default_socket; ///< empty to do without the service
    std::string report;
    bool quiet = false;
    bool verbose = false;
};

/// The options of `run` and `plan`.
[[nodiscard]] const Options<Choices>& launch_options();

/// The keys of the configuration's top and of its guest sections: `launch_options`, and switches.
[[nodiscard]] const Options<Choices>& guest_options();

} // namespace config
