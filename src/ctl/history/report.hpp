#pragma once

#include "ctl/history/past_starts.hpp"

#include <nlohmann/json_fwd.hpp>

namespace history {

[[nodiscard]] nlohmann::ordered_json start_json(const report::StartRecord& start);

[[nodiscard]] std::string history_text(const Starts& starts);
/// `is_complete` is false if other users' records could not be read.
[[nodiscard]] std::string history_json(const Starts& starts, bool is_complete);

} // namespace history
