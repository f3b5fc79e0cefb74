#pragma once

#include "config/choices.hpp"

#include <map>

namespace config {

/// The most mistakes, and the most warnings, that are kept of one file.
inline constexpr std::size_t most_notes = 100;

struct GuestSection {
    std::string pattern;
    Assignments assignments;

    [[nodiscard]] bool matches(const std::string& guest) const;
};

struct Configuration {
    std::string path;
    bool exists = false;
    std::map<std::string, std::string> qemu; ///< real QEMUs by link name; "" stands for any
    Assignments defaults;
    Assignments service;
    Assignments govern;
    std::vector<GuestSection> guests;  ///< in the order of the file
    std::vector<std::string> mistakes; ///< each with the file and the line
    std::vector<std::string> warnings; ///< about keys that contradict each other; the later counts

    /// The defaults, then matching globs in order, then the section of exactly that name.
    [[nodiscard]] Choices choices_for(const std::string& guest) const;
    [[nodiscard]] bool keeps_any_warm() const;
    /// Throws the first mistake as a `UsageError`.
    void require_correct() const;
    void note_mistake(std::size_t line, std::string_view mistake);
};

/// Reads `path`, else $QEMU_PREALLOC_CONFIG, else the default file, which may be absent.
/// Whatever is wrong ends up in `mistakes`, and the rest is still read.
[[nodiscard]] Configuration load_configuration(const std::string& path = "");

inline const Flag config_flag{"config", "FILE", "read this, not /etc/qemu-prealloc/config.toml"};

} // namespace config
