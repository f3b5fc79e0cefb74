#pragma once

#include "cli/arguments.hpp"
#include "service/settings.hpp"

// What `serve` shares with qemu-prealloc-service, the program that it becomes.
namespace cli {

/// Nothing if help was asked for, and has been printed.
[[nodiscard]] std::optional<Arguments> parse_serve_arguments(const Words& words);

/// Reads the configuration afresh, and throws its first mistake.
[[nodiscard]] service::Settings read_service_settings(const Arguments& arguments, bool is_reload);

} // namespace cli
