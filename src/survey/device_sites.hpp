#pragma once

#include "plan/model/device_site.hpp"
#include "prealloc/system/sysroot.hpp"
#include "qemu/devices.hpp"

namespace survey {

/// `process` is the folder in /proc of the one that has QEMU's descriptors. The line may be a
/// stranger's, so no path is followed out of /sys, or below the top of /dev.
[[nodiscard]] std::vector<plan::DeviceSite> sites_of(const prealloc::Sysroot& root,
                                                     const qemu::Devices& devices,
                                                     const std::string& process = "/proc/self");

} // namespace survey
