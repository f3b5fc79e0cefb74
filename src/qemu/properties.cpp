#include "qemu/properties.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"
#include "qemu/values.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>
#include <fmt/format.h>

namespace qemu {
namespace {

[[noreturn]] void refuse(const Property& property, std::string_view expected) {
    throw Unreadable(
        fmt::format("{}={} is not {}", excerpt(property.key), excerpt(property.value), expected));
}

template <typename Parse>
auto convert(const Property* property, Property::Type type, std::string_view expected,
             const Parse& parse) -> decltype(parse(property->value)) {
    if (property == nullptr) {
        return std::nullopt;
    }
    auto value = parse(property->value);
    if (!value || (property->type != type && property->type != Property::Type::text)) {
        refuse(*property, expected);
    }
    return value;
}

using Range = std::pair<int, int>;

Range range_of(const Property& item, bool ranges) {
    const auto dash = ranges ? item.value.find('-') : std::string::npos;
    const auto first = parse_unsigned(item.value.substr(0, dash));
    const auto last =
        dash == std::string::npos ? first : parse_unsigned(item.value.substr(dash + 1));
    const bool numeric = item.type == Property::Type::text || item.type == Property::Type::number;
    if (!numeric || !first || !last || *first > *last || *last > prealloc::largest_id) {
        refuse(item, ranges ? "a number or a range" : "a number");
    }
    return {static_cast<int>(*first), static_cast<int>(*last)};
}

/// Visits each id once, however often the ranges overlap.
IdSet ids_in(std::vector<Range> ranges) {
    std::sort(ranges.begin(), ranges.end());
    IdSet ids;
    int next = 0;
    for (const auto& [first, last] : ranges) {
        for (next = std::max(next, first); next <= last; ++next) {
            ids.insert(next);
        }
    }
    return ids;
}

} // namespace

const Property* Properties::find(std::string_view key) const {
    const auto found = std::find_if(items_.rbegin(), items_.rend(),
                                    [&](const Property& item) { return item.key == key; });
    return found == items_.rend() ? nullptr : &*found;
}

std::optional<std::string> Properties::string(std::string_view key) const {
    return convert(find(key), Property::Type::string, "a string",
                   [](const std::string& text) { return std::optional(text); });
}

std::optional<bool> Properties::boolean(std::string_view key) const {
    return convert(find(key), Property::Type::boolean, "on or off", parse_bool);
}

std::optional<std::uint64_t> Properties::number(std::string_view key) const {
    return convert(find(key), Property::Type::number, "a number", parse_unsigned);
}

std::optional<std::uint64_t> Properties::size(std::string_view key) const {
    return convert(find(key), Property::Type::number, "a size below 16 EiB", parse_size);
}

IdSet Properties::id_list(std::string_view key) const {
    constexpr std::string_view expected = "how a list is written there";
    std::vector<Range> ranges;
    std::map<std::uint64_t, const Property*> indexed;
    for (const Property& item : items_) {
        if (!belongs_to(item, key)) {
            continue;
        }
        const auto index = item.key == key
                               ? std::nullopt
                               : prealloc::parse_number(item.key.substr(key.size() + 1));
        if (lists_repeat_ && item.key == key) {
            ranges.push_back(range_of(item, true));
        } else if (!lists_repeat_ && index) {
            indexed[*index] = &item;
        } else {
            refuse(item, expected);
        }
    }
    for (const auto& [index, item] : indexed) {
        if (index != ranges.size()) { // there is a gap before it
            refuse(*item, expected);
        }
        ranges.push_back(range_of(*item, false));
    }
    return ids_in(std::move(ranges));
}

bool belongs_to(const Property& property, std::string_view key) {
    return property.key.starts_with(key) &&
           (property.key.size() == key.size() || property.key[key.size()] == '.');
}

std::vector<std::string> value_texts(const Edit& edit) {
    if (const auto* text = std::get_if<std::string>(&edit.value)) {
        return {*text};
    }
    if (const auto* flag = std::get_if<bool>(&edit.value)) {
        return {*flag ? "on" : "off"};
    }
    if (const auto* number = std::get_if<std::uint64_t>(&edit.value)) {
        return {std::to_string(*number)};
    }
    std::vector<std::string> items;
    if (const auto* ids = std::get_if<IdSet>(&edit.value)) {
        for (const int id : *ids) {
            items.push_back(std::to_string(id));
        }
    }
    return items;
}

std::string excerpt(std::string_view text) {
    constexpr std::size_t longest = 80;
    std::string shown(text.substr(0, longest));
    std::replace_if(
        shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
    return text.size() > longest ? shown + "..." : shown;
}

} // namespace qemu
