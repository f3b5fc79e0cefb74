#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace plan {

/// A warning, or a reason to refuse.
struct Notice {
    /// Only those that some caller treats in a way of their own have a kind.
    enum class Kind {
        other,
        hugepages_short, ///< in the pools or on a mount, and not under a cgroup's limit
        ordinary_memory_short,
        memory_limit_short,
        lock_limit_short,
        small_pages,
        device_apart,
        vcpus_apart, ///< from the memory
        order_matters,
        unchanged,
    };

    std::string text;
    Kind kind = Kind::other;
    std::string addition = {}; ///< follows on in the same line, with its own punctuation

    std::string command = {}; ///< for a shell, if one cures it

    [[nodiscard]] std::string line() const { return text + addition; }
    bool operator==(const Notice&) const = default;
};

using Notices = std::vector<Notice>;
using Kind = Notice::Kind;

template <typename... Values>
[[nodiscard]] Notice notice(Kind kind, fmt::format_string<Values...> words, Values&&... values) {
    return {fmt::format(words, std::forward<Values>(values)...), kind};
}

template <typename... Values>
[[nodiscard]] Notice notice(fmt::format_string<Values...> words, Values&&... values) {
    return notice(Kind::other, words, std::forward<Values>(values)...);
}

/// "1 page" or "2 pages".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view one, std::string_view many);

[[nodiscard]] std::vector<std::string> lines_of(const Notices& notices);

} // namespace plan
