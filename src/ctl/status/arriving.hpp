// A postcopy discards outdated pages before the guest runs. Linux skips a hole punch in private
// hugepages while a reader of `smaps` or `numa_maps` holds their lock (`hugetlb_vmdelete_list`),
// so neither file may be read of a guest that could be at that point.
#pragma once

#include "qemu/processes.hpp"

namespace status {

struct WritableMapping {
    std::uint64_t size = 0;
    std::uint64_t huge_page_size = 0; ///< 0 for ordinary memory
};

/// Nothing if the guest's pages may be walked. Else what `maps` tells in their place, by address.
[[nodiscard]] std::optional<std::vector<WritableMapping>>
mappings_if_arriving(const prealloc::Sysroot& root, const qemu::Process& process);

} // namespace status
