#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace qemu {

// Scalars as QEMU reads them. Nothing is returned for text that QEMU 7.2 and 10 both refuse.

[[nodiscard]] std::optional<bool> parse_bool(std::string_view text);

/// Decimal, 0x hexadecimal or 0 octal.
[[nodiscard]] std::optional<std::uint64_t> parse_unsigned(std::string_view text);

/// "64M", "0.5g", ".5g", "0x4000000". A bare number is bytes.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);

} // namespace qemu
