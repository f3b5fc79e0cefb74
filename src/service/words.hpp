#pragma once

#include "warm/channel.hpp"
#include "warm/protocol.hpp"

// Names from warm/protocol.hpp, which nearly all of the service uses.
namespace service {

using namespace warm;

} // namespace service
