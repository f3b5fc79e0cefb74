#pragma once

#include "config/options.hpp"

namespace govern {

int govern_command(const config::Words& words);

} // namespace govern
