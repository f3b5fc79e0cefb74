#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

// What must be known about a TOML text before it is parsed, or after the parser has refused it.
namespace config {

/// The most parts in a dotted key. toml++ recurses for each, and limits only brackets by itself.
inline constexpr int toml_depth_limit = 16;

/// The first line that goes over `toml_depth_limit`.
[[nodiscard]] std::optional<std::size_t> too_deep_at(std::string_view text);

using LineTest = std::function<bool(const std::string& line)>;

/// How to mend a `key = value` line that the parser refused; empty if we cannot tell.
/// `parses` says whether a line is TOML, and `is_valid` whether it is a correct setting too.
[[nodiscard]] std::string hint_for(std::string_view line, const LineTest& parses,
                                   const LineTest& is_valid);

} // namespace config
