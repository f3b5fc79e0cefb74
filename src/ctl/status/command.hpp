#pragma once

#include "config/options.hpp"

namespace status {

int status_command(const config::Words& words);

} // namespace status
