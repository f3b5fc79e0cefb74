#pragma once

#include "qemu/command_line.hpp"
#include "survey/service_session.hpp"

namespace launch {

/// Has the service's stock make way for a QEMU that is started unchanged, and returns the
/// descriptors that QEMU should inherit.
///
/// Stock costs at worst a cold start, and the want of its pages a failed one. So each pool is
/// cleared for the whole guest, and all stock goes if the guest's size cannot be told.
[[nodiscard]] std::vector<prealloc::Descriptor>
make_room_for(const qemu::Argv& argv, survey::ServiceSession& service, const survey::Warn& warn);

} // namespace launch
