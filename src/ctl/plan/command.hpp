#pragma once

#include "config/options.hpp"

namespace ctl {

int plan_command(const config::Words& words);

} // namespace ctl
