#pragma once

#include "plan/model/facts.hpp"

// QEMU aborts when it cannot make a thread or open a file, and nobody can tell how many it will
// want. So it is given nothing more to hold unless the limits are well above its likely needs.
namespace plan {

/// Our helper processes and the monitor's thread, which count against the guest's limits.
inline constexpr std::uint64_t most_helper_tasks = 5;

/// The threads that QEMU needs to start, with a few for I/O.
[[nodiscard]] std::uint64_t threads_to_start(const qemu::Guest& guest);
/// The same with a full pool of I/O workers.
[[nodiscard]] std::uint64_t threads_under_load(const qemu::Guest& guest);
[[nodiscard]] std::uint64_t descriptors_under_load(const qemu::Guest& guest);

/// Those of a background fill, which count against the guest's limits too.
[[nodiscard]] std::uint64_t most_filler_threads(const Inputs& inputs);

/// No plan for this guest is held back by a limit that leaves this many, or not by much.
[[nodiscard]] std::uint64_t threads_worth_counting(const Inputs& inputs);

/// True if our helpers will not crowd QEMU out.
[[nodiscard]] bool has_threads_for_helpers(const Inputs& inputs);

/// Why QEMU cannot have a companion that sees it come up; empty if it can.
[[nodiscard]] std::string why_no_companion(const Inputs& inputs);

/// Why no backend of this guest can be filled in place; empty if they can.
[[nodiscard]] std::string why_not_in_place(const Inputs& inputs);

} // namespace plan
