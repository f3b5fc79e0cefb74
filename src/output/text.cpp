#include "output/text.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/names.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

namespace output {
namespace {

std::size_t columns_of(std::string_view utf8) {
    return std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

} // namespace

void print(std::string_view text) {
    prealloc::write_all(STDOUT_FILENO, "to standard output", text);
}

void print_aside(std::string_view text) {
    try {
        prealloc::write_all(STDERR_FILENO, "to standard error", text);
    } catch (const prealloc::Error&) { // there is nowhere left to say so
    }
}

std::string message_line(std::string_view message) {
    return fmt::format("qemu-prealloc: {}\n", printable(message));
}

void say(std::string_view message) {
    print_aside(message_line(message));
}

void write_file(const std::string& path, std::string_view text) {
    const auto file = prealloc::Descriptor::open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    prealloc::write_all(file.get(), path, text);
}

void require_writable(const std::string& path, std::string_view what) {
    struct stat status {};
    const std::string needed =
        ::stat(path.c_str(), &status) == 0 ? path : prealloc::parent_directory(path);
    errno = EISDIR;
    if (!path.empty() && (S_ISDIR(status.st_mode) || ::eaccess(needed.c_str(), W_OK) != 0)) {
        throw prealloc::Error(
            fmt::format("cannot write the {} {}: {}; name a file that this user may write", what,
                        path, prealloc::errno_text(errno)));
    }
}

std::string printable(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        const auto length = qemu::character_length(text);
        const auto character = text.substr(0, std::max<std::size_t>(length, 1));
        const auto last = static_cast<unsigned char>(character.back());
        if (length != 0 && !qemu::is_control(character)) {
            shown += character;
        } else {
            shown += length > 1 ? fmt::format("\\u{:04x}", last) : fmt::format("\\x{:02x}", last);
        }
        text.remove_prefix(character.size());
    }
    return shown;
}

std::string format_table(const std::vector<Row>& rows, std::string_view indent) {
    std::vector<std::size_t> widths;
    for (const Row& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], columns_of(printable(row[column])));
        }
    }
    std::string table;
    for (const Row& row : rows) {
        std::string line(indent);
        for (std::size_t column = 0; column < row.size(); ++column) {
            const std::string cell = printable(row[column]);
            line += cell + std::string(widths[column] - columns_of(cell) + 2, ' ');
        }
        table += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
    return table;
}

std::string format_bar(double fraction, std::size_t width) {
    const double clamped = std::isnan(fraction) ? 0 : std::clamp(fraction, 0.0, 1.0);
    const auto full = static_cast<std::size_t>(std::lround(clamped * static_cast<double>(width)));
    return "[" + std::string(full, '#') + std::string(width - full, '.') + "]";
}

std::string count_of(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

} // namespace output
