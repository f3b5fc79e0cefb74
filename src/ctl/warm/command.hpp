#pragma once

#include "config/options.hpp"

namespace ctl {

int warm_command(const config::Words& words);
int drain_command(const config::Words& words);

} // namespace ctl
