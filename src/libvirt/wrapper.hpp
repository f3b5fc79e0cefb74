#pragma once

#include <string>

namespace libvirt {

/// True if libvirt would start the launcher for this <emulator>, or try to: a wrapper's link counts
/// even once it has been removed.
[[nodiscard]] bool is_wrapped(const std::string& emulator);

/// True for a path in the directory of wrapper links of this installation, or of another.
[[nodiscard]] bool is_wrapper_link(const std::string& emulator);

/// This installation's link with the name of `emulator`, whether or not there is one.
[[nodiscard]] std::string wrapper_for(const std::string& emulator);

} // namespace libvirt
