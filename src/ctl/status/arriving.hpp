#pragma once

#include "qemu/processes.hpp"

namespace status {

/// True while reading the guest's `smaps` or `numa_maps` could harm it. A postcopy discards
/// outdated pages before the guest runs, and Linux skips a hole punch in private hugepages if a
/// reader holds their lock (`hugetlb_vmdelete_list`). `guest` is what `process` describes.
[[nodiscard]] bool may_be_arriving(const prealloc::Sysroot& root, const qemu::Process& process,
                                   const std::optional<qemu::Guest>& guest);

} // namespace status
