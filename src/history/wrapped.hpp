#pragma once

#include "history/past_starts.hpp"
#include "status/running_guest.hpp"

namespace history {

/// Sets each guest's `is_wrapped` and `start`. `processes` are the guests', in the same order.
/// `reach` is nothing if the journal is not to be asked.
void find_wrapped(const prealloc::Sysroot& root, const std::vector<status::QemuProcess>& processes,
                  const std::optional<Reach>& reach, std::vector<status::RunningGuest>& guests);

} // namespace history
