#pragma once

#include "service/server/loop.hpp"
#include "service/settings.hpp"

namespace service {

/// Runs the service, and ends the process on SIGTERM or SIGINT. It calls `read_settings` at the
/// start, and again on SIGHUP.
[[noreturn]] void serve(const std::function<Settings()>& read_settings, const Log& log);

} // namespace service
