#pragma once

#include "config/options.hpp"
#include "plan/model/settings.hpp"
#include "warm/protocol.hpp"

#include <functional>

namespace config {

struct ServiceSettings {
    std::string socket = warm::default_socket;
    std::string group;           ///< whose members may connect, besides the service's own user
    std::string guest_group;     ///< whose members may only take memory for a launch
    std::uint64_t max_stock = 0; ///< in bytes; 0 for no cap
    std::uint64_t keep_free = 0; ///< the bytes of each node's pools that staging leaves
    std::string state_directory = "/var/lib/qemu-prealloc";

    /// The launch settings of a guest that is to be kept warm; nothing for any other.
    std::function<std::optional<plan::Settings>(const std::string& guest)> kept;
    bool keeps_any = false;
    std::set<std::string> named_guests; ///< that have a section of their own
};

/// The options of `serve`, and the keys of `[service]`.
[[nodiscard]] const Options<ServiceSettings>& service_options();

inline const Flag socket_flag{"socket", "PATH", "the service's socket, or none to do without"};

} // namespace config
