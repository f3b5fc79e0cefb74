#pragma once

#include "plan/model/settings.hpp"
#include "qemu/guest.hpp"

namespace survey {

/// A domain's pins, which the package's libvirt hook notes before each start. None without that.
[[nodiscard]] plan::VcpuPins read_noted_pins(const qemu::Guest& guest);

} // namespace survey
