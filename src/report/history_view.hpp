#pragma once

#include "history/past_starts.hpp"

#include <nlohmann/json_fwd.hpp>

namespace report {

/// "cold start, 0.412 s in the launcher". It is safe to print.
[[nodiscard]] std::string start_summary(const status::StartRecord& start);
[[nodiscard]] nlohmann::ordered_json start_json(const status::StartRecord& start);

[[nodiscard]] std::string history_text(const history::Starts& starts);
/// `is_complete` is false if other users' records could not be read.
[[nodiscard]] std::string history_json(const history::Starts& starts, bool is_complete);

} // namespace report
