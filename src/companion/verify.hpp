#pragma once

#include "companion/in_place.hpp"

namespace companion {

/// Fills as `fill_in_place` does. Then asks the kernel on which nodes the ordinary RAM is, and how
/// much is in huge pages; has the workers seek what is not at home; and warns of what stays away.
bool fill_and_verify(const Targets& targets, const QemuProcess& qemu, Start& start,
                     const CarryOn& carry_on);

} // namespace companion
