#pragma once

#include "config/options.hpp"

#include <toml++/toml.h>

namespace config {

/// A key as it was spelled, and its value.
using Item = std::pair<std::string, const toml::node*>;

[[nodiscard]] std::vector<Item> in_file_order(const toml::table& table);

/// The value as it would be typed after a flag. These throw `UsageError` if no flag could take it.
[[nodiscard]] std::string scalar_text(const toml::node& node);
[[nodiscard]] std::string value_text(const toml::node& node);

/// True if two valid keys of one section cannot both count.
[[nodiscard]] bool contradict(const Item& earlier, const Item& later);

/// The index in `flags` of the option that `item` sets. Otherwise throws a `UsageError`, which may
/// suggest one of `other_keys`.
[[nodiscard]] std::size_t find_key(const std::vector<Flag>& flags, const Item& item,
                                   Words other_keys);

/// Tries the value out, so that a mistake shows whichever guest is started.
template <typename Target>
[[nodiscard]] Assignment checked(const Options<Target>& options, const Item& item,
                                 const Words& other_keys = {}) {
    const Option<Target>& option = options[find_key(flags_of(options, {}), item, other_keys)];
    const std::string text = as_spelled(option.flag, value_text(*item.second));
    Target scratch;
    option.apply(scratch, text);
    if (option.check_key) {
        option.check_key(text);
    }
    return {option.flag.name, text};
}

} // namespace config
