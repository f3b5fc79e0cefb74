#pragma once

#include "config/options.hpp"

namespace ctl {

int enable_command(const config::Words& words);
int disable_command(const config::Words& words);

} // namespace ctl
