#pragma once

#include "config/usage_error.hpp"

#include <functional>
#include <string>
#include <vector>

namespace config {

using Words = std::vector<std::string>;

/// What `--help`, completion, the man pages and the example configuration say about an option.
struct Flag {
    std::string name; ///< the long name, without dashes
    /// Empty for a switch. In "none|auto|NODES", the words in lower case are offered for
    /// completion.
    std::string value_name;
    std::string help;
    std::string default_value = {}; ///< as it would be typed, if it can be
    char letter = 0;
};

/// `text` as the flag spells it, if it is one of the flag's words in another case; else as it is.
[[nodiscard]] std::string as_spelled(const Flag& flag, const std::string& text);

/// A setting that is both a flag and a key of the configuration.
template <typename Target>
struct Option {
    Flag flag;
    std::function<void(Target&, const std::string&)> apply; ///< throws `UsageError`
    /// A further check for a key of the configuration. As a flag, the launch itself would refuse
    /// the value.
    std::function<void(const std::string&)> check_key = {};
};

template <typename Target>
using Options = std::vector<Option<Target>>;

/// The flags of `options`, and then `more`.
template <typename Target>
[[nodiscard]] std::vector<Flag> flags_of(const Options<Target>& options,
                                         const std::vector<Flag>& more) {
    std::vector<Flag> flags;
    for (const auto& option : options) {
        flags.push_back(option.flag);
    }
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
}

/// One `key = value` of the configuration, with the value as it would be typed after a flag.
struct Assignment {
    std::string key;
    std::string value;
};
using Assignments = std::vector<Assignment>;

template <typename Target>
void apply_assignments(const Options<Target>& options, const Assignments& assignments,
                       Target& target) {
    for (const Assignment& assignment : assignments) {
        for (const auto& option : options) {
            if (option.flag.name == assignment.key) {
                option.apply(target, assignment.value);
            }
        }
    }
}

} // namespace config
