#pragma once

#include "plan/model/facts.hpp"

// Whether QEMU can be held and its memory touched. All of it is known before `exec`.
namespace survey {

/// Why `program` must not be traced; empty if it may be.
[[nodiscard]] std::string why_unsafe_to_trace(const std::string& program,
                                              const qemu::Features& features);

/// Yama's `ptrace_scope`; 0 on a kernel without it.
[[nodiscard]] std::uint64_t ptrace_scope();

/// Enters what stands in the way, as far as can be told without trying. `program` may be empty.
void read_tracing_limits(const std::string& program, const qemu::Guest& guest,
                         const plan::Settings& settings, plan::Facts& facts);

/// Has a child try on this process all that a fill in place needs. Returns why that failed.
[[nodiscard]] std::string try_tracing();

} // namespace survey
