#pragma once

#include "report/start_record.hpp"

namespace history {

using Starts = std::vector<report::StartRecord>;

/// How much of the system's journal this user can read.
struct Reach {
    std::string obstacle;     ///< with its remedy; empty if all can be read
    std::uint64_t oldest = 0; ///< the first entry's time, in microseconds since 1970
};
[[nodiscard]] Reach journal_reach();

/// The newest `most` starts, oldest first. `matches` are as for a `Journal`.
[[nodiscard]] Starts read_starts(std::vector<std::string> matches, std::size_t most);

/// The user's name, or else the number.
[[nodiscard]] std::string user_name(std::uint32_t uid);

} // namespace history
