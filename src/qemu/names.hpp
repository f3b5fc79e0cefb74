#pragma once

#include <string>
#include <string_view>

// A guest's name is any bytes, while JSON and Prometheus take only UTF-8. A byte that cannot stand
// is written as U+FFFD and two hexadecimal digits, so two names never come out the same.
namespace qemu {

/// The length of the UTF-8 character that `text` begins with; 0 if it begins with none.
[[nodiscard]] std::size_t character_length(std::string_view text);

/// True for the C0 and C1 controls and DEL.
[[nodiscard]] bool is_control(std::string_view character);

enum class Controls { keep, only_newline };

[[nodiscard]] std::string as_utf8(std::string_view bytes, Controls controls = Controls::keep);

/// The inverse of `as_utf8` with the controls kept.
[[nodiscard]] std::string as_bytes(std::string_view text);

} // namespace qemu
