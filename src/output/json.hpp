#pragma once

#include <nlohmann/json.hpp>

namespace output {

using Json = nlohmann::ordered_json;

/// The version of all JSON that we print. Fields may be added without raising it.
inline constexpr int json_format = 1;

/// Bytes that are not UTF-8, as a guest's name may hold, are written as `qemu::as_utf8` has them.
[[nodiscard]] std::string json_text(Json value);

} // namespace output
