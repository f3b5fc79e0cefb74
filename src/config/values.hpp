#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Values as people type them, in a flag or in the configuration. A bad one throws `UsageError`.
namespace config {

[[noreturn]] void reject(const std::string& text, std::string_view expected);

[[nodiscard]] bool parse_switch(const std::string& text);
[[nodiscard]] std::uint64_t parse_count(const std::string& text, std::uint64_t least,
                                        std::uint64_t most);
[[nodiscard]] double parse_decimal(const std::string& text, double least, double most);
/// "0.5", "2s" or "500ms".
[[nodiscard]] std::chrono::milliseconds parse_seconds(const std::string& text);
[[nodiscard]] std::uint64_t parse_bytes(const std::string& text);
[[nodiscard]] std::uint64_t parse_page_size(const std::string& text);
/// Throws unless some host has hugepages of that size.
void require_hugepage_size(const std::string& text);
/// In the order written. `expected` says what else the caller would have taken.
[[nodiscard]] std::vector<int> parse_ids(const std::string& text, std::string_view expected);

} // namespace config
