#pragma once

#include "warm/channel.hpp"
#include "warm/protocol.hpp"

// The service speaks the protocol in nearly every line.
namespace service {

using namespace warm;

} // namespace service
