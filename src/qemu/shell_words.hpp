#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace qemu {

/// Splits a line as a shell would, for the quoting that libvirt uses.
[[nodiscard]] std::vector<std::string> shell_words(std::string_view line);

} // namespace qemu
