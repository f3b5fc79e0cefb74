#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace output {

/// Writes to standard output, or throws.
void print(std::string_view text);

/// Writes to standard error. A failure is ignored: it must not stop a guest.
void print_aside(std::string_view text);

/// One line, with the program's name in front.
[[nodiscard]] std::string message_line(std::string_view message);

/// Prints that on standard error.
void say(std::string_view message);

void write_file(const std::string& path, std::string_view text);

/// Throws if `path` is given and could not be written, so that no long job ends in that.
void require_writable(const std::string& path, std::string_view what);

/// `text` with control characters and bytes that are not UTF-8 spelled out, so that it cannot steer
/// a terminal or add a line.
[[nodiscard]] std::string printable(std::string_view text);

/// Rows as aligned columns, each line behind `indent`.
using Row = std::vector<std::string>;
[[nodiscard]] std::string format_table(const std::vector<Row>& rows, std::string_view indent = "");

/// `width` cells, of which `fraction` are full.
[[nodiscard]] std::string format_bar(double fraction, std::size_t width);

/// "3 vCPUs", "1 vCPU".
[[nodiscard]] std::string count_of(std::size_t count, std::string_view noun);

} // namespace output
