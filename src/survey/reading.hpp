#pragma once

#include "qemu/guest.hpp"

namespace survey {

/// True if a running QEMU has executed us, to go on as a newer one. A refusal would end its guest.
[[nodiscard]] bool is_cpr_exec();

/// Reads the guest, or throws `qemu::Unreadable`. Minds QEMU's own default config file too.
[[nodiscard]] qemu::Guest read_guest(const qemu::Argv& argv);

/// The same, for commands that have no QEMU to pass the line on to: throws `prealloc::Error`.
[[nodiscard]] qemu::Guest read_guest_or_explain(const qemu::Argv& argv);

} // namespace survey
