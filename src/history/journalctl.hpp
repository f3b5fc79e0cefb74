#pragma once

#include "status/start_record.hpp"

#include <functional>

namespace history {

/// Passes each entry that journalctl prints for `arguments` to `take`, until that returns false.
/// Returns journalctl's complaint if it failed. Throws if it cannot be run, or stalls.
[[nodiscard]] std::optional<std::string>
read_journal(const std::vector<std::string>& arguments,
             const std::function<bool(const status::JournalFields&)>& take);

} // namespace history
