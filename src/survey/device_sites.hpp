#pragma once

#include "plan/model/device_site.hpp"
#include "prealloc/system/sysroot.hpp"
#include "qemu/devices.hpp"

namespace survey {

[[nodiscard]] std::vector<plan::DeviceSite> sites_of(const prealloc::Sysroot& root,
                                                     const qemu::Devices& devices);

} // namespace survey
