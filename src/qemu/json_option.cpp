#include "qemu/json_option.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"

#include <nlohmann/json.hpp>

#include <set>

namespace qemu {
namespace {

using Json = nlohmann::ordered_json;

std::string with_double_quotes(std::string_view text) {
    std::string standard;
    char quote = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (quote != 0 && letter == '\\' && at + 1 < text.size()) {
            ++at;
            standard += text[at] == '\'' ? "'" : text.substr(at - 1, 2);
        } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
            quote = quote == 0 ? letter : '\0';
            standard += '"';
        } else if (letter == '"') {
            standard += "\\\"";
        } else {
            standard += letter;
        }
    }
    return standard;
}

Json parse_object(std::string_view text) {
    std::set<std::string> keys;
    const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
        if (depth > json_depth_limit) {
            throw Unreadable("its JSON is nested deeper than the limit of " +
                             std::to_string(json_depth_limit));
        }
        if (event == Json::parse_event_t::key && depth == 1 &&
            !keys.insert(parsed.get<std::string>()).second) {
            throw Unreadable("its JSON repeats the key " + excerpt(parsed.get<std::string>()));
        }
        return true;
    };
    Json object = Json::parse(with_double_quotes(text), check, false);
    if (!object.is_object()) {
        throw Unreadable("it is not valid JSON");
    }
    return object;
}

Property property_of(const std::string& key, const Json& value) {
    if (value.is_string() && !prealloc::contains(value.get<std::string>(), {"\0", 1})) {
        return {key, value.get<std::string>(), Property::Type::string};
    }
    if (value.is_number_unsigned()) {
        return {key, value.dump(), Property::Type::number};
    }
    return {key, value.dump(),
            value.is_boolean() ? Property::Type::boolean : Property::Type::other};
}

struct ToJson {
    Json operator()(std::monostate /*removal*/) const { return nullptr; }
    Json operator()(const IdSet& ids) const { return ids.ids(); }
    template <typename Scalar>
    Json operator()(const Scalar& value) const {
        return value;
    }
};

} // namespace

Properties parse_json_option(std::string_view text) {
    const Json object = parse_object(text);
    std::vector<Property> items;
    for (const auto& [key, value] : object.items()) {
        if (prealloc::contains(key, ".")) { // in JSON, `host-nodes.0` is no item of a list
            items.push_back({key, value.dump(), Property::Type::other});
            continue;
        }
        if (!value.is_array()) {
            items.push_back(property_of(key, value));
            continue;
        }
        for (std::size_t index = 0; index < value.size(); ++index) {
            items.push_back(property_of(key + "." + std::to_string(index), value[index]));
        }
    }
    return Properties(std::move(items));
}

std::string rewrite_json_option(std::string_view text, const Edits& edits) {
    Json object = parse_object(text);
    for (const Edit& edit : edits) {
        if (Json value = std::visit(ToJson{}, edit.value); value.is_null()) {
            object.erase(edit.key);
        } else {
            object[edit.key] = std::move(value);
        }
    }
    return object.dump();
}

} // namespace qemu
