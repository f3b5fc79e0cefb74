#pragma once

#include <string>
#include <vector>

namespace launch {

/// Becomes another of this project's programs, which is beside this one in a build tree and under
/// libexec in an installation. Throws a `Refusal` if it cannot.
[[noreturn]] void become_own_program(const std::string& name, std::vector<std::string> words);

} // namespace launch
