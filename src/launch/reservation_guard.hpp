#pragma once

#include "launch/backing.hpp"

namespace launch {

/// Starts `prealloc-guard`, which reserves a page again whenever QEMU has discarded it, for those
/// of `backings` that need it. Returns the descriptors that QEMU must inherit.
[[nodiscard]] std::vector<prealloc::Descriptor>
guard_reservations(const std::vector<Backing>& backings, const qemu::Guest& guest);

} // namespace launch
