#pragma once

#include "plan/model/settings.hpp"
#include "qemu/guest.hpp"

namespace survey {

/// What a seccomp filter is known to let us do. Without one, all is true.
struct FilterTrial {
    bool may_fork = true;
    bool may_place = true; ///< memory and threads
    bool may_trace = true;
};

[[nodiscard]] bool has_syscall_filter();

/// What can be said without a trial.
[[nodiscard]] FilterTrial untried_filter();

/// Finds out whether a filter would kill us for a call that we make and plain QEMU does not.
[[nodiscard]] FilterTrial try_filter(const qemu::Guest& guest, const plan::Settings& settings);

} // namespace survey
