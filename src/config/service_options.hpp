#pragma once

#include "config/options.hpp"
#include "service/settings.hpp"

namespace config {

/// The options of `serve`, and the keys of `[service]`.
[[nodiscard]] const Options<service::Settings>& service_options();

inline const Flag socket_flag{"socket", "PATH", "the service's socket, or none to do without"};

} // namespace config
