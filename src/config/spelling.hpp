#pragma once

#include <string>
#include <vector>

namespace config {

/// Counts insertions and deletions, so that two swapped letters cost no more than one wrong one.
[[nodiscard]] std::size_t edit_distance(const std::string& typed, const std::string& known);

/// The one of `known` that takes the fewest edits to reach from `word`.
[[nodiscard]] std::string nearest_word(const std::string& word,
                                       const std::vector<std::string>& known);

} // namespace config
