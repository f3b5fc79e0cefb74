#pragma once

#include "config/configuration.hpp"

#include <optional>

namespace config {

struct Syntax {
    /// What may stand beside the options. A name may also be given as `--domain NAME`, and options
    /// may follow it. A command takes all words from its first on.
    enum class Rest { nothing, one_name, names, command, domains_or_command };

    std::string usage; ///< what follows the program's name
    std::string summary;
    std::vector<Flag> flags;
    Rest rest = Rest::nothing;
};

struct Arguments {
    /// In order. A switch has the value "true", and a bare domain has the key "domain".
    Assignments given;
    Words rest;

    [[nodiscard]] bool has(const std::string& flag) const;
    /// The last value given.
    [[nodiscard]] std::string text(const std::string& flag,
                                   const std::string& otherwise = "") const;
    /// The flag's value as `parse` reads it. A `UsageError` from `parse` gets the flag's name.
    template <typename Value, typename Parse>
    [[nodiscard]] Value read(const std::string& flag, Value otherwise, const Parse& parse) const {
        try {
            return has(flag) ? static_cast<Value>(parse(text(flag))) : otherwise;
        } catch (const UsageError& error) {
            throw UsageError("--" + flag + ": " + error.what());
        }
    }
};

/// Nothing if help was asked for, and has been printed.
[[nodiscard]] std::optional<Arguments> parse_arguments(const Syntax& syntax, const Words& words);

template <typename Target>
void apply_flags(const Options<Target>& options, const Arguments& arguments, Target& target) {
    for (const auto& option : options) {
        static_cast<void>(arguments.read(option.flag.name, false, [&](const std::string& text) {
            option.apply(target, as_spelled(option.flag, text));
            return true;
        }));
    }
}

/// The service's socket, for a command that is about no guest in particular.
[[nodiscard]] std::string socket_of(const Configuration& configuration, const Arguments& arguments);

} // namespace config
