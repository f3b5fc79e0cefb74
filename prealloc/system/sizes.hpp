#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace prealloc {

inline constexpr std::uint64_t KiB = 1024;
inline constexpr std::uint64_t MiB = 1024 * KiB;
inline constexpr std::uint64_t GiB = 1024 * MiB;

/// "2 MiB", "1.5 GiB".
[[nodiscard]] std::string format_size(std::uint64_t bytes);

/// Reads "2M", "2MiB", "2 MB", "1.5G" or "2048kB". Every unit is binary; no unit means bytes.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);

/// The pages that it takes to hold `bytes`.
[[nodiscard]] constexpr std::uint64_t pages_for(std::uint64_t bytes, std::uint64_t page_size) {
    return (bytes + page_size - 1) / page_size;
}

/// `have - take`, stopping at zero.
[[nodiscard]] constexpr std::uint64_t left_after(std::uint64_t have, std::uint64_t take) {
    return have > take ? have - take : 0;
}

} // namespace prealloc
