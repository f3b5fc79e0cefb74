#include "config/toml_keys.hpp"

#include "config/choices.hpp"
#include "config/govern_options.hpp"
#include "config/service_options.hpp"
#include "config/spelling.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <fmt/format.h>

namespace config {
namespace {

std::string with_dashes(std::string key) {
    std::replace(key.begin(), key.end(), '_', '-');
    return prealloc::lower_case(key);
}

template <typename Target>
bool has_key(const Options<Target>& options, const std::string& key) {
    return std::ranges::any_of(options, [&](const auto& each) { return each.flag.name == key; });
}

} // namespace

std::vector<Item> in_file_order(const toml::table& table) {
    std::vector<Item> items;
    for (const auto& [key, node] : table) {
        items.emplace_back(key.str(), &node);
    }
    std::stable_sort(items.begin(), items.end(), [](const Item& left, const Item& right) {
        return left.second->source().begin < right.second->source().begin;
    });
    return items;
}

std::string scalar_text(const toml::node& node) {
    if (const auto* text = node.as_string()) {
        return text->get();
    }
    if (const auto* number = node.as_integer()) {
        return std::to_string(number->get());
    }
    if (const auto* number = node.as_floating_point()) {
        return fmt::format("{}", number->get());
    }
    if (const auto* flag = node.as_boolean()) {
        return flag->get() ? "true" : "false";
    }
    throw UsageError("its value must be a string, a number, true or false");
}

std::string value_text(const toml::node& node) {
    if (!node.is_array()) {
        return scalar_text(node);
    }
    Words items;
    for (const auto& item : *node.as_array()) {
        items.push_back(scalar_text(item));
    }
    return prealloc::join(items, ",");
}

bool contradict(const Item& earlier, const Item& later) {
    const std::set keys{with_dashes(earlier.first), with_dashes(later.first)};
    const auto is_on = [](const Item& item) {
        return prealloc::lower_case(value_text(*item.second)) == "true";
    };
    if (keys == std::set<std::string>{"handover", "no-handover"}) {
        return is_on(earlier) == is_on(later);
    }
    if (keys == std::set<std::string>{"quiet", "verbose"}) {
        return is_on(earlier) && is_on(later);
    }
    return keys.size() == 1;
}

std::size_t find_key(const std::vector<Flag>& flags, const Item& item, Words other_keys) {
    const std::string key = with_dashes(item.first);
    if (key == "qemu") {
        throw UsageError("this key belongs at the top of the file, above all sections");
    }
    for (std::size_t index = 0; index < flags.size(); ++index) {
        const Flag& flag = flags[index];
        if (flag.name == key) {
            if (item.second->is_boolean() && !flag.value_name.empty()) {
                throw UsageError("it takes " + flag.value_name + ", not true or false");
            }
            return index;
        }
        other_keys.push_back(flag.name);
    }
    if (has_key(service_options(), key) || has_key(govern_options(), key)) {
        throw UsageError(fmt::format("this key belongs under [{}]",
                                     has_key(service_options(), key) ? "service" : "govern"));
    }
    if (has_key(guest_options(), key)) {
        throw UsageError("this key belongs at the top of the file, above all sections, or under "
                         "[guest.\"NAME\"]");
    }
    throw UsageError("this is not a key here; the nearest valid one is '" +
                     nearest_word(key, other_keys) + "'");
}

} // namespace config
