#include "qemu/names.hpp"

#include "prealloc/system/text.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>
#include <fmt/format.h>

namespace qemu {
namespace {

constexpr std::string_view replacement = "\xef\xbf\xbd";
constexpr std::size_t escape_length = replacement.size() + 2;

/// The byte that the escape at the start of `text` stands for.
std::optional<std::uint64_t> escaped_byte(std::string_view text) {
    if (!text.starts_with(replacement) || text.size() < escape_length) {
        return std::nullopt;
    }
    return prealloc::parse_number(text.substr(replacement.size(), 2), 16);
}

} // namespace

std::size_t character_length(std::string_view text) {
    if (text.empty()) {
        return 0;
    }
    const auto lead = static_cast<unsigned char>(text[0]);
    const auto length = static_cast<std::size_t>(std::countl_one(lead));
    if (length == 0) {
        return 1;
    }
    const auto character = text.substr(0, length);
    const auto continues = [](char byte) { return (byte & 0xc0) == 0x80; };
    if (character.size() < length ||
        !std::all_of(character.begin() + 1, character.end(), continues)) {
        return 0;
    }
    // RFC 3629's ranges, which leave out overlong forms, surrogates and all above U+10FFFF.
    const auto within = [&](const char* first, const char* end) {
        return character >= first && character < end;
    };
    return within("\xc2", "\xe0") || within("\xe0\xa0", "\xed\xa0") || within("\xee", "\xf0") ||
                   within("\xf0\x90", "\xf4\x90")
               ? length
               : 0;
}

bool is_control(std::string_view character) {
    return character < " " || character == "\x7f" ||
           (character >= "\xc2\x80" && character < "\xc2\xa0");
}

std::string as_utf8(std::string_view bytes, Controls controls) {
    std::string text;
    while (!bytes.empty()) {
        const auto length = character_length(bytes);
        const auto character = bytes.substr(0, std::max<std::size_t>(length, 1));
        if (length == 0 || escaped_byte(bytes) ||
            (controls == Controls::only_newline && character != "\n" && is_control(character))) {
            for (const unsigned char byte : character) {
                text += fmt::format("{}{:02x}", replacement, byte);
            }
        } else {
            text += character;
        }
        bytes.remove_prefix(character.size());
    }
    return text;
}

std::string as_bytes(std::string_view text) {
    std::string bytes;
    while (!text.empty()) {
        const auto byte = escaped_byte(text).value_or(0);
        const bool is_escape = byte >= 0x80;
        bytes += is_escape ? static_cast<char>(byte) : text[0];
        text.remove_prefix(is_escape ? escape_length : 1);
    }
    return bytes;
}

} // namespace qemu
