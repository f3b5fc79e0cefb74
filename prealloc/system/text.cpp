#include "prealloc/system/text.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>

#include <sys/sysmacros.h>

namespace prealloc {

std::string_view trim(std::string_view text) {
    constexpr std::string_view blanks{" \t\r\n\0", 5};
    const auto first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) {
        return {};
    }
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    auto start = text.find_first_not_of(separators);
    while (start != std::string_view::npos) {
        const auto end = text.find_first_of(separators, start);
        pieces.push_back(text.substr(start, end - start));
        start = text.find_first_not_of(separators, end);
    }
    return pieces;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
    std::string joined;
    for (const auto& part : parts) {
        if (&part != parts.data()) {
            joined += separator;
        }
        joined += part;
    }
    return joined;
}

bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value, base);
    if (error != std::errc{} || stop != end) {
        return std::nullopt;
    }
    return value;
}

std::optional<double> parse_real(std::string_view text) {
    std::istringstream stream{std::string(text)}; // the bundle's from_chars takes only integers
    stream.imbue(std::locale::classic());
    double value = 0;
    return stream >> std::noskipws >> value && stream.eof() ? std::optional(value) : std::nullopt;
}

dev_t parse_device(std::string_view text, int base) {
    const auto colon = text.find(':');
    return makedev(parse_number(text.substr(0, colon), base).value_or(0),
                   parse_number(text.substr(colon + 1), base).value_or(0));
}

std::string_view labelled_value(std::string_view text, std::string_view label) {
    for (auto at = text.find(label); at != std::string_view::npos; at = text.find(label, at + 1)) {
        if (at == 0 || text[at - 1] == '\n') {
            const auto rest = text.substr(at + label.size());
            return trim(rest.substr(0, rest.find('\n')));
        }
    }
    return {};
}

std::uint64_t labelled_number(std::string_view text, std::string_view label) {
    const auto value = labelled_value(text, label);
    return parse_number(value.substr(0, value.find(' '))).value_or(0);
}

std::optional<std::uint64_t> stat_number(std::string_view stat, std::size_t field) {
    const auto fields = split(stat.substr(stat.rfind(')') + 1), " ");
    return fields.size() > field ? parse_number(fields[field]) : std::nullopt;
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    std::ranges::transform(lower, lower.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    return lower;
}

std::string shell_word(std::string_view text) {
    std::string word;
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        const bool is_plain =
            byte >= 0x80 || std::isalnum(byte) != 0 || contains("_-+=,./:@%", {&letter, 1});
        word += is_plain || letter == '\n' ? "" : "\\";
        word += letter == '\n' ? std::string("$'\\n'") : std::string(1, letter);
    }
    return word;
}

std::string shell_quoted(std::string_view text) {
    if (!text.empty() && shell_word(text) == text) {
        return std::string(text);
    }
    std::string word = "'";
    for (const char letter : text) {
        word += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
    }
    return word + "'";
}

std::string_view base_name(std::string_view path) {
    return path.substr(path.rfind('/') + 1);
}

std::string parent_directory(std::string_view path) {
    const auto slash = path.rfind('/');
    if (slash == std::string_view::npos) {
        return ".";
    }
    return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

} // namespace prealloc
