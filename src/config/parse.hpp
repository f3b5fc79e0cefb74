#pragma once

#include "config/configuration.hpp"

namespace config {

/// Adds the settings in `text` to `configuration`. Of a text that is not TOML, it notes the first
/// mistake and keeps only the real QEMU and the service's socket.
void parse_configuration(const std::string& text, Configuration& configuration);

} // namespace config
