#pragma once

#include "config/options.hpp"

namespace history {

int history_command(const config::Words& words);

} // namespace history
