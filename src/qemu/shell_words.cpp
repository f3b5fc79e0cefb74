#include "qemu/shell_words.hpp"

#include <utility>

namespace qemu {

std::vector<std::string> shell_words(std::string_view line) {
    std::vector<std::string> words;
    bool in_word = false;
    bool quoted = false;
    for (std::size_t at = 0; at < line.size(); ++at) {
        const char letter = line[at];
        if (!quoted && (letter == ' ' || letter == '\n')) {
            in_word = false;
            continue;
        }
        if (!std::exchange(in_word, true)) {
            words.emplace_back();
        }
        if (letter == '\'') {
            quoted = !quoted;
        } else {
            words.back() += !quoted && letter == '\\' && at + 1 < line.size() ? line[++at] : letter;
        }
    }
    return words;
}

} // namespace qemu
