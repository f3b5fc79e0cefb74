#pragma once

#include "config/configuration.hpp"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cli {

using config::Flag;
using config::UsageError;
using config::Words;

struct Syntax {
    enum class Rest { nothing, one_word, command };

    std::string usage; ///< what follows the program's name
    std::string summary;
    std::vector<Flag> flags;
    Rest rest = Rest::nothing;
};

struct Arguments {
    std::map<std::string, std::string> given; ///< a switch has the value "true"
    Words rest;

    [[nodiscard]] bool has(const std::string& flag) const { return given.contains(flag); }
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
void apply_flags(const config::Options<Target>& options, const Arguments& arguments,
                 Target& target) {
    for (const auto& option : options) {
        static_cast<void>(arguments.read(option.flag.name, false, [&](const std::string& text) {
            option.apply(target, config::as_spelled(option.flag, text));
            return true;
        }));
    }
}

/// The service's socket, for a command that is about no guest in particular.
[[nodiscard]] std::string socket_of(const config::Configuration& configuration,
                                    const Arguments& arguments);

} // namespace cli
