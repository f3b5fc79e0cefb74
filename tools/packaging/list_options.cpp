// list-options TEMPLATE OUTPUT LAUNCHER...
//
// Runs during the build. It replaces each line of the form @NAME@ with a list: of keys, from the
// tables in src/config, or of commands and their flags, from the launcher's --help.
#include "config/choices.hpp"
#include "config/govern_options.hpp"
#include "config/service_options.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/text.hpp"

#include <cctype>
#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <stdexcept>

#include <fmt/core.h>
#include <fmt/format.h>

namespace {

using config::Flag;
using config::Words;

std::string sentence(std::string text) {
    text.at(0) = static_cast<char>(std::toupper(static_cast<unsigned char>(text.at(0))));
    return text + ".";
}

/// `text` with nothing that scdoc would take for markup.
std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        safe += letter == '*' || letter == '_' || letter == '\\' ? "\\" : "";
        safe += letter;
    }
    return safe;
}

/// Empty if the default cannot be written.
std::string default_as_toml(const Flag& flag) {
    const std::string& value = flag.default_value;
    if (flag.value_name.empty()) {
        return value.empty() ? "false" : value;
    }
    return value.find_first_not_of("0123456789.") == std::string::npos ? value : '"' + value + '"';
}

std::string manual_keys(const std::vector<Flag>& flags) {
    std::string text;
    for (const Flag& flag : flags) {
        const std::string value = default_as_toml(flag);
        text += fmt::format("*{}* = {}\n\t{}{}\n\n", flag.name,
                            flag.value_name.empty() ? "true|false" : escaped(flag.value_name),
                            escaped(sentence(flag.help)),
                            value.empty() ? "" : " Default: " + escaped(value) + ".");
    }
    return text;
}

/// A line that starts with "#" and no space is valid once that is taken away.
std::string example_keys(const std::vector<Flag>& flags) {
    Words entries;
    for (const Flag& flag : flags) {
        if (flag.name.starts_with("no-")) { // the key without "no-" says it more plainly
            continue;
        }
        const std::string value = default_as_toml(flag);
        const bool has_choices = prealloc::contains(flag.value_name, "|");
        entries.push_back(fmt::format("# {}{}\n{}\n", sentence(flag.help),
                                      has_choices ? " Takes " + flag.value_name + "." : "",
                                      value.empty()
                                          ? fmt::format("# {} = \"{}\"", flag.name, flag.value_name)
                                          : fmt::format("#{} = {}", flag.name, value)));
    }
    return prealloc::join(entries, "\n");
}

std::string help_of(Words launcher, const Words& command) {
    // Under a cross build's emulator, the launcher could not execute its other programs.
    ::setenv("QEMU_PREALLOC_LAUNCHER", launcher.back().c_str(), 1);
    if (command == Words{"serve"}) {
        launcher.back() += "-service";
    } else {
        launcher.back() += command.empty() || command == Words{"run"} ? "" : "-ctl";
        launcher.insert(launcher.end(), command.begin(), command.end());
    }
    launcher.emplace_back("--help");
    const auto text = prealloc::output_of(launcher, std::chrono::seconds(60));
    if (!text || !text->starts_with("Usage: ")) {
        throw std::runtime_error("no help came from " + prealloc::join(launcher, " "));
    }
    return *text;
}

/// One command's --help as a part of a man page. Flags that are in `listed` are only named.
std::string manual_command(const std::string& help, std::set<std::string>& listed) {
    constexpr std::string_view usage = "Usage: qemu-prealloc ";
    std::string text;
    Words repeated;
    const auto name_repeated = [&] {
        text += repeated.empty() ? "" : "\nAs above: " + prealloc::join(repeated, ", ") + ".\n";
        repeated.clear();
    };
    for (const auto line : prealloc::split(help, "\n")) {
        if (line.starts_with(usage)) {
            name_repeated();
            text += fmt::format("\n## {}\n\n", line.substr(usage.size()));
        } else if (line.starts_with("  -") && !line.starts_with("  -h,")) {
            const auto gap = line.find("  ", 2);
            const auto flag = line.substr(2, gap - 2);
            const auto entry =
                fmt::format("\n*{}*\n\t{}\n", escaped(flag),
                            escaped(sentence(std::string(prealloc::trim(line.substr(gap))))));
            if (listed.insert(entry).second) {
                text += entry;
            } else {
                repeated.push_back(
                    fmt::format("*{}*", prealloc::split(flag.substr(flag.find("--")), " ")[0]));
            }
        } else if (!line.starts_with("  -") && line != "Options:") {
            text += escaped(line) + "\n";
        }
    }
    name_repeated();
    return text;
}

std::string manual_commands(const Words& launcher) {
    const std::string help = help_of(launcher, {});
    const std::string table = help.substr(help.find("\nCommands"));
    std::string text;
    std::set<std::string> listed;
    for (const auto line : prealloc::split(table, "\n")) {
        if (line.starts_with("  ")) {
            text += manual_command(help_of(launcher, {std::string(prealloc::split(line, " ")[0])}),
                                   listed);
        }
    }
    return text;
}

void fill_in(const Words& arguments) {
    const auto guest = config::flags_of(config::guest_options(), {});
    const auto service = config::flags_of(config::service_options(), {});
    const auto govern = config::flags_of(config::govern_options(), {});
    const std::map<std::string, std::string> key_lists{
        {"@keys@", manual_keys(guest)},           {"@example-keys@", example_keys(guest)},
        {"@service-keys@", manual_keys(service)}, {"@example-service-keys@", example_keys(service)},
        {"@govern-keys@", manual_keys(govern)},   {"@example-govern-keys@", example_keys(govern)}};
    std::ifstream in(arguments.at(0));
    const std::string& output = arguments.at(1);
    std::string text;
    for (std::string line; std::getline(in, line);) {
        if (line == "@commands@") {
            text += manual_commands({arguments.begin() + 2, arguments.end()});
        } else {
            text += line.starts_with('@') ? key_lists.at(line) : line + "\n";
        }
    }
    if (!in.eof() || !(std::ofstream(output) << text << std::flush)) {
        throw std::runtime_error("cannot make " + output + " from " + arguments[0]);
    }
}

} // namespace

int main(int argc, char** argv) {
    try {
        fill_in({argv + 1, argv + argc});
        return 0;
    } catch (const std::exception& error) {
        std::cerr << "list-options: " << error.what() << "\n";
        return 1;
    }
}
