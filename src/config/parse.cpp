#include "config/parse.hpp"

#include "config/sections.hpp"
#include "config/toml_text.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace config {
namespace {

/// Nothing if `text` is not TOML, or is too deep to hand to the parser.
std::optional<toml::table> try_to_parse(const std::string& text) {
    try {
        return too_deep_at(text) ? std::nullopt : std::optional(toml::parse(text));
    } catch (const toml::parse_error&) {
        return std::nullopt;
    }
}

/// Calls `visit` with each line's number, the header of its section, and the line.
template <typename Visit>
void each_line(std::string_view text, const Visit& visit) {
    std::string_view header;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const auto line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
        text.remove_prefix(line.size());
        if (prealloc::trim(line).starts_with('[')) {
            header = line;
        } else {
            visit(number, header, line);
        }
    }
}

std::string hint_at(std::string_view text, std::size_t wanted) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    text.remove_prefix(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
    std::string hint;
    each_line(text, [&](std::size_t number, std::string_view header, std::string_view line) {
        const auto parses = [](const std::string& attempt) {
            return try_to_parse(attempt).has_value();
        };
        const auto is_valid = [&](const std::string& attempt) {
            Configuration scratch;
            const auto table = try_to_parse(std::string(header) + attempt);
            if (table) {
                read_sections(*table, scratch);
            }
            return table && scratch.mistakes.empty();
        };
        if (number == wanted) {
            hint = hint_for(line, parses, is_valid);
        }
    });
    return hint;
}

/// A mistake elsewhere must not hide the real QEMU or the socket, so parse their lines alone.
void salvage(std::string_view text, Configuration& configuration) {
    constexpr std::size_t longest_header = 1024;
    std::size_t tries = 0;
    Configuration found; // its mistakes are dropped, as the first has been noted
    each_line(text, [&](std::size_t /*number*/, std::string_view header, std::string_view line) {
        const auto key = prealloc::trim(line.substr(0, line.find('=')));
        if (header.size() > longest_header || key.starts_with('#') ||
            !(qemu::hints_at_qemu(key) || prealloc::contains(key, "socket")) ||
            ++tries > 10 * most_notes) {
            return;
        }
        const auto alone = try_to_parse(std::string(header).append(line));
        if (alone && (alone->contains("qemu") || alone->contains("socket"))) {
            read_sections(*alone, found);
        }
    });
    configuration.qemu = found.qemu;
    configuration.defaults = found.defaults;
}

} // namespace

void parse_configuration(const std::string& text, Configuration& configuration) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        configuration.note_mistake(1, "the file is in UTF-16; save it as UTF-8");
        return;
    }
    if (const auto line = too_deep_at(text)) {
        configuration.note_mistake(
            *line, fmt::format("this is nested deeper than the limit of {} dotted parts; "
                               "no setting needs more than three",
                               toml_depth_limit));
        salvage(text, configuration);
        return;
    }
    try {
        read_sections(toml::parse(text), configuration);
    } catch (const toml::parse_error& error) {
        const std::size_t line = error.source().begin.line;
        const std::string hint = hint_at(text, line);
        configuration.note_mistake(
            line, fmt::format("{}{}{}", error.description(), hint.empty() ? "" : "; ", hint));
        salvage(text, configuration);
    }
}

} // namespace config
