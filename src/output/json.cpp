#include "output/json.hpp"

#include "qemu/names.hpp"

#include <fmt/core.h>

namespace output {
namespace {

Json with_utf8_strings(Json value) {
    std::vector<Json*> waiting{&value};
    while (!waiting.empty()) {
        Json& item = *waiting.back();
        waiting.pop_back();
        if (item.is_string()) {
            item = qemu::as_utf8(item.get_ref<const std::string&>());
        } else if (item.is_structured()) {
            for (Json& child : item) {
                waiting.push_back(&child);
            }
        }
    }
    return value;
}

} // namespace

std::string json_text(Json value) {
    const std::string dumped =
        with_utf8_strings(std::move(value)).dump(2, ' ', false, Json::error_handler_t::replace);
    // JSON lets DEL and the C1 controls stand, but a terminal may obey them.
    std::string text;
    for (std::string_view rest = dumped; !rest.empty();) {
        const auto character = rest.substr(0, rest[0] == '\xc2' ? 2 : 1);
        if (character != "\n" && qemu::is_control(character)) {
            text += fmt::format("\\u{:04x}", static_cast<unsigned char>(character.back()));
        } else {
            text += character;
        }
        rest.remove_prefix(character.size());
    }
    return text + "\n";
}

} // namespace output
