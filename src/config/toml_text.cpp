#include "config/toml_text.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/properties.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>
#include <fmt/format.h>

namespace config {
namespace {

/// The index of the last character of the string that opens at `start`, or of its line.
std::size_t end_of_string(std::string_view text, std::size_t start) {
    const char quote = text[start];
    const std::string triple(3, quote);
    const bool is_long = text.substr(start).starts_with(triple);
    for (auto at = start + (is_long ? 3 : 1); at < text.size(); ++at) {
        if (quote == '"' && text[at] == '\\') {
            ++at;
        } else if (is_long && text.substr(at).starts_with(triple)) { // it may end in a quote
            return std::min(text.find_first_not_of(quote, at), text.size()) - 1;
        } else if (!is_long && (text[at] == quote || text[at] == '\n')) {
            return at;
        }
    }
    return text.size();
}

bool means_true_or_false(const std::string& word) {
    return prealloc::contains(" true false yes no on off ", " " + prealloc::lower_case(word) + " ");
}

} // namespace

std::optional<std::size_t> too_deep_at(std::string_view text) {
    int parts = 1;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '#') {
            at = std::min(text.find('\n', at), text.size()) - 1;
        } else if (letter == '"' || letter == '\'') {
            at = end_of_string(text, at);
        } else if (letter == '.') {
            ++parts;
        } else if (letter == '\n' || letter == '=' || letter == ',') {
            parts = 1;
        }
        if (parts > toml_depth_limit) {
            return 1 + std::count(text.begin(), text.begin() + at, '\n');
        }
    }
    return std::nullopt;
}

std::string hint_for(std::string_view line, const LineTest& parses, const LineTest& is_valid) {
    const auto equals = line.find('=');
    if (equals == std::string_view::npos || parses(std::string(line))) {
        return {};
    }
    const std::string key(prealloc::trim(line.substr(0, equals)));
    const auto rest = line.substr(equals + 1);
    std::string value(prealloc::trim(rest.substr(0, rest.find('#'))));
    if (value.empty() || !parses(key + " = 0") || value.find_first_of("\"'") != std::string::npos) {
        return {};
    }
    if (value.starts_with("“") || value.starts_with("„") || value.starts_with("‘")) {
        return "quotes must be straight ones, as in pin = \"numa\"";
    }
    if (means_true_or_false(value) && is_valid(key + " = true")) {
        return "write true or false, in lower case";
    }
    if (value.starts_with('[') && value.ends_with(']')) { // a list may be one string
        value = value.substr(1, value.size() - 2);
    }
    const std::string quoted = fmt::format("{} = \"{}\"", key, value);
    const bool is_word = std::isalpha(static_cast<unsigned char>(value[0])) != 0;
    return is_valid(quoted) || (is_word && parses(quoted) && !parses(key + " = " + value))
               ? "text needs quotes, as in " + qemu::excerpt(quoted)
               : "";
}

} // namespace config
