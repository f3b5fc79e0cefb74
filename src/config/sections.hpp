#pragma once

#include "config/configuration.hpp"

#include <toml++/toml.h>

namespace config {

/// Adds a parsed file's settings to `configuration`, with its mistakes and contradictions.
void read_sections(const toml::table& top, Configuration& configuration);

} // namespace config
