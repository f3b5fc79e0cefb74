#pragma once

#include "qemu/command_line.hpp"
#include "survey/service_session.hpp"

namespace launch {

/// Has the service's stock make way for a QEMU that is started unchanged, and returns the
/// descriptors that QEMU should inherit.
///
/// Freeing stock costs at worst a cold start, and keeping it could fail this one. So each pool is
/// cleared for the whole guest, and all stock goes if the guest's size cannot be told.
[[nodiscard]] std::vector<prealloc::Descriptor>
free_stock_for(const qemu::Argv& argv, survey::ServiceSession& service, const survey::Warn& warn);

} // namespace launch
