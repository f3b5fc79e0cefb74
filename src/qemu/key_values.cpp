#include "qemu/key_values.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>

namespace qemu {
namespace {

/// Takes a value off the front of `rest`, up to a lone comma.
std::string take_value(std::string_view& rest) {
    std::string value;
    while (!rest.empty() && (rest[0] != ',' || rest.starts_with(",,"))) {
        value += rest[0];
        rest.remove_prefix(rest[0] == ',' ? 2 : 1);
    }
    return value;
}

std::vector<Property> split_items(std::string_view rest, std::string_view implied_key,
                                  bool allow_flags) {
    std::vector<Property> items;
    while (!rest.empty()) {
        const std::string_view start = rest;
        const std::string_view word = rest.substr(0, rest.find_first_of("=,"));
        Property item;
        if (rest.substr(word.size()).starts_with('=')) {
            rest.remove_prefix(word.size() + 1);
            item = {std::string(word), take_value(rest)};
        } else if (items.empty() && !implied_key.empty()) {
            item = {std::string(implied_key), take_value(rest)};
        } else if (allow_flags) {
            const bool negated = word.starts_with("no");
            item = {std::string(word.substr(negated ? 2 : 0)), negated ? "off" : "on"};
            rest.remove_prefix(word.size());
        } else {
            throw Unreadable("'" + excerpt(word) + "' has no value");
        }
        item.spelling = start.substr(0, start.size() - rest.size());
        items.push_back(std::move(item));
        rest.remove_prefix(rest.empty() ? 0 : 1);
    }
    return items;
}

std::string escape_commas(std::string_view value) {
    std::string escaped;
    for (const char letter : value) {
        escaped.append(letter == ',' ? 2 : 1, letter);
    }
    return escaped;
}

} // namespace

Properties parse_key_values(std::string_view text, std::string_view implied_key) {
    std::vector<Property> items = split_items(text, implied_key, true);
    // Alone among the keys, the first id is the one that counts.
    const auto is_id = [](const Property& item) { return item.key == "id"; };
    const auto first_id = std::find_if(items.begin(), items.end(), is_id);
    for (auto item = first_id; item != items.end(); ++item) {
        if (item != first_id && is_id(*item)) {
            item->value = first_id->value;
        }
    }
    return Properties(std::move(items), true);
}

Properties parse_dotted_keys(std::string_view text, std::string_view implied_key) {
    return Properties(split_items(text, implied_key, false));
}

std::string rewrite_key_values(const Properties& original, const Edits& edits,
                               std::string_view implied_key) {
    std::vector<Property> items = original.items();
    for (const Edit& edit : edits) {
        const auto edited = [&](const Property& item) { return item.key == edit.key; };
        auto place = std::find_if(items.begin(), items.end(), edited) - items.begin();
        std::erase_if(items, edited);
        for (const auto& text : value_texts(edit)) {
            const std::string label = place == 0 && edit.key == implied_key ? "" : edit.key + "=";
            items.insert(items.begin() + place++,
                         {edit.key, text, Property::Type::text, label + escape_commas(text)});
        }
    }
    // A flag that a removal has brought to the front would be taken for the implied key's value.
    if (!items.empty() && !implied_key.empty() && items[0].key != implied_key &&
        !prealloc::contains(items[0].spelling, "=")) {
        items[0].spelling = items[0].key + "=" + items[0].value;
    }
    std::vector<std::string> spellings;
    spellings.reserve(items.size());
    for (const Property& item : items) {
        spellings.push_back(item.spelling);
    }
    return prealloc::join(spellings, ",");
}

} // namespace qemu
