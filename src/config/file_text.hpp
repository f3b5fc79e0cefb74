#pragma once

#include <chrono>
#include <string>

namespace config {

/// How long a pipe may keep a command waiting.
struct Patience {
    std::chrono::seconds for_a_writer{2};
    std::chrono::seconds in_all{30};
};

/// The text of a file or a pipe, of at most 1 MiB. Throws `prealloc::Error`.
[[nodiscard]] std::string file_text(const std::string& path, Patience patience = {});

} // namespace config
