#pragma once

#include "libvirt/domain.hpp"
#include "plan/model/settings.hpp"

namespace libvirt {

/// Reads a set as libvirt does: "0-5,^2". Throws `prealloc::Error`.
[[nodiscard]] prealloc::IdSet parse_set(const std::string& text);

/// What <vcpu>, <cputune> and <numatune> leave to the domain's QEMU.
[[nodiscard]] plan::DomainLimits limits_of(const Start& start);

} // namespace libvirt
