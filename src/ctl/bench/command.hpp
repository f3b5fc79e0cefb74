#pragma once

#include "config/options.hpp"

namespace bench {

int bench_command(const config::Words& words);

} // namespace bench
