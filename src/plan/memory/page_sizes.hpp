#pragma once

#include "prealloc/host/transparent_pages.hpp"
#include "prealloc/system/sizes.hpp"
#include "qemu/backend.hpp"

namespace plan {

/// From this much RAM on, small pages cost a start seconds.
inline constexpr std::uint64_t large_guest_bytes = 8 * prealloc::GiB;

inline constexpr const char* cost_of_small_pages =
    "small pages take about four times as long to fill, and are slower to use";

/// What would give that backend transparent huge pages; nothing if it has them or other pages.
[[nodiscard]] std::optional<prealloc::HostSetting>
cure_for_small_pages(const prealloc::SmallPages& host, const qemu::Backend& backend);

} // namespace plan
