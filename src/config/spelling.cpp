#include "config/spelling.hpp"

#include "config/options.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace config {

std::string as_spelled(const Flag& flag, const std::string& text) {
    std::string word = prealloc::lower_case(prealloc::trim(text));
    std::ranges::replace(word, '_', '-');
    const std::string words = flag.value_name.empty() ? "true|false" : flag.value_name;
    return std::ranges::count(prealloc::split(words, "|"), word) > 0 ? word : text;
}

std::size_t edit_distance(const std::string& typed, const std::string& known) {
    std::vector<std::size_t> row(known.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const unsigned char letter : typed) {
        std::size_t diagonal = row[0]++;
        for (std::size_t at = 1; at < row.size(); ++at) {
            const auto best = std::tolower(letter) == known[at - 1]
                                  ? diagonal
                                  : std::min(row[at], row[at - 1]) + 1;
            diagonal = row[at];
            row[at] = best;
        }
    }
    return row.back();
}

std::string nearest_word(const std::string& word, const std::vector<std::string>& known) {
    constexpr std::size_t longest = 64;
    const std::string start = word.substr(0, longest);
    const auto nearest =
        std::min_element(known.begin(), known.end(), [&](const auto& left, const auto& right) {
            return edit_distance(start, left) < edit_distance(start, right);
        });
    return nearest == known.end() ? "" : *nearest;
}

} // namespace config
