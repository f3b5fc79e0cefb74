#pragma once

#include "config/service_options.hpp"
#include "service/loop.hpp"

namespace service {

/// Runs the service, and ends the process on SIGTERM or SIGINT. It calls `read_settings` at the
/// start, and again on SIGHUP.
[[noreturn]] void serve(const std::function<config::ServiceSettings()>& read_settings,
                        const Log& log);

} // namespace service
