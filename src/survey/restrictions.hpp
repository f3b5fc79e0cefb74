#pragma once

#include "plan/model/facts.hpp"
#include "survey/syscall_filter.hpp"

// What the surroundings that we share with QEMU allow: limits, filters and masked files.
namespace survey {

[[nodiscard]] bool has_capability(int capability);

/// All but `spare_threads` and most of what bears on tracing, and only what bears on this guest.
[[nodiscard]] plan::Restrictions read_restrictions(const prealloc::Sysroot& root,
                                                   const prealloc::Host& host,
                                                   const qemu::Guest& guest,
                                                   const plan::Settings& settings,
                                                   const FilterTrial& filter);

/// Up to `wanted` low numbers that QEMU may inherit and still open `own_needs` files of its own.
[[nodiscard]] std::vector<int> free_descriptors(std::size_t wanted, std::uint64_t own_needs);

/// Throws `Unchanged` if /sys hides nodes or pools, which would be taken for a shortage.
void require_whole_view(const prealloc::Sysroot& root, const prealloc::Host& host, bool with_pools);

[[nodiscard]] std::uint64_t soft_limit(int resource);

} // namespace survey
