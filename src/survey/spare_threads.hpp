#pragma once

#include "prealloc/host/mounts.hpp"
#include "qemu/guest.hpp"

namespace survey {

/// How many more threads this process could make at least. It is exact up to `wanted`.
[[nodiscard]] std::uint64_t spare_threads(const std::vector<prealloc::Mount>& mounts,
                                          const qemu::Guest& guest, std::uint64_t wanted);

} // namespace survey
