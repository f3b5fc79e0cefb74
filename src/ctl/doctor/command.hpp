#pragma once

#include "config/options.hpp"

namespace doctor {

int doctor_command(const config::Words& words);

} // namespace doctor
