#pragma once

#include "prealloc/system/descriptor.hpp"
#include "qemu/properties.hpp"

namespace qemu {

inline constexpr std::size_t config_size_limit = 1 << 20;

/// One `[group "id"]` of a `-readconfig` file, with the lines up to the next.
struct Section {
    std::string group;
    Properties properties; ///< the header's id is the property `id`
    std::string text;
};

/// The sections' texts add up to `text`. Lines before the first header form a nameless section.
[[nodiscard]] std::vector<Section> parse_config(std::string_view text);

/// The section's text with `edits` made, and every other line as it was.
[[nodiscard]] std::string rewrite_section(const Section& section, const Edits& edits);

/// Reads a `-readconfig` file without taking it away from QEMU, which rules out pipes.
[[nodiscard]] std::string read_config_file(const std::string& path);

/// A memfd that holds `text`, for QEMU to read through /proc/self/fd.
[[nodiscard]] prealloc::Descriptor make_config_copy(const std::string& text);

/// Reads such a memfd through a process's link to it. Throws `Unreadable` for any other file.
[[nodiscard]] std::string read_config_copy(const std::string& link);

} // namespace qemu
