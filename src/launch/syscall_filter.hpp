#pragma once

#include "plan/facts.hpp"

namespace launch {

[[nodiscard]] bool has_syscall_filter();

/// True once `require_harmless_filter` has shown that the filter lets us start a process.
[[nodiscard]] bool has_forked_under_filter();

/// Empty if there is no filter, or `require_harmless_filter` has shown that it does not kill for
/// it.
[[nodiscard]] std::string why_filter_forbids_tracing();

/// Throws if a seccomp filter would kill us for a call that we make and plain QEMU does not.
void require_harmless_filter(const qemu::Guest& guest, const plan::Settings& settings);

} // namespace launch
