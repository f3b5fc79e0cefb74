#pragma once

#include "ctl/history/past_starts.hpp"
#include "ctl/status/running_guest.hpp"

namespace status {

/// Sets each guest's `is_wrapped` and `start`. `processes` are the guests', in the same order.
/// `reach` is nothing if the journal is not to be asked.
void find_wrapped(const prealloc::Sysroot& root, const std::vector<qemu::Process>& processes,
                  const std::optional<history::Reach>& reach, std::vector<RunningGuest>& guests);

/// `examine_guest` and `find_wrapped`, for processes of this host.
[[nodiscard]] std::vector<RunningGuest>
examine_with_records(const std::vector<qemu::Process>& processes);

} // namespace status
