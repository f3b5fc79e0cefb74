#pragma once

#include "plan/model/notice.hpp"
#include "qemu/guest.hpp"

// Stock is a file, so it can stand only for memory that is a shared file already.
namespace plan {

/// For each backend of guest RAM that stock cannot serve, what to change.
[[nodiscard]] Notices advice_for_warmth(const qemu::Guest& guest);

/// False if stock can serve none of the guest's RAM, whatever the host and the settings.
[[nodiscard]] bool may_start_warm(const qemu::Guest& guest);

} // namespace plan
