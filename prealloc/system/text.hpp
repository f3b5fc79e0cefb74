#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace prealloc {

/// Strips white space, and the NUL that ends some sysfs files.
[[nodiscard]] std::string_view trim(std::string_view text);

/// The pieces between any of `separators`, without the empty ones.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text,
                                                  std::string_view separators);

[[nodiscard]] std::string join(const std::vector<std::string>& parts, std::string_view separator);

[[nodiscard]] bool contains(std::string_view text, std::string_view part);

/// The whole of `text` as a number; nothing if it is not one or does not fit.
[[nodiscard]] std::optional<std::uint64_t> parse_number(std::string_view text, int base = 10);
/// The same for one that may have a sign, a fraction and an exponent.
[[nodiscard]] std::optional<double> parse_real(std::string_view text);

/// A device's number, as in "8:1".
[[nodiscard]] dev_t parse_device(std::string_view text, int base);

/// The rest of the line that begins with `label`, as in /proc/meminfo; empty if none does.
[[nodiscard]] std::string_view labelled_value(std::string_view text, std::string_view label);

/// The number that follows `label`, or 0.
[[nodiscard]] std::uint64_t labelled_number(std::string_view text, std::string_view label);

/// A number in the text of a /proc/PID/stat, by its place after the name. The state is field 0.
[[nodiscard]] std::optional<std::uint64_t> stat_number(std::string_view stat, std::size_t field);

[[nodiscard]] std::string lower_case(std::string_view text);

/// `text` as one word of a shell's command. It has no quotes of its own, so a message may add them.
[[nodiscard]] std::string shell_word(std::string_view text);

/// The same in single quotes, if it needs any.
[[nodiscard]] std::string shell_quoted(std::string_view text);

[[nodiscard]] std::string_view base_name(std::string_view path);
[[nodiscard]] std::string parent_directory(std::string_view path);

} // namespace prealloc
