#include "cli/arguments.hpp"

#include "prealloc/text.hpp"
#include "report/output.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

namespace cli {
namespace {

/// Where our own words end: at `--`, or for a command at its first word, as all after it is QEMU's.
Words::const_iterator end_of_ours(const Syntax& syntax, const Words& words) {
    auto word = words.begin();
    while (word != words.end() && *word != "--" &&
           (word->starts_with('-') || syntax.rest != Syntax::Rest::command)) {
        const bool has_value =
            std::any_of(syntax.flags.begin(), syntax.flags.end(), [&](const Flag& flag) {
                return !flag.value_name.empty() && *word == "--" + flag.name;
            });
        word += has_value && word + 1 != words.end() ? 2 : 1;
    }
    return word;
}

std::string help_text(const Syntax& syntax) {
    std::vector<report::Row> rows;
    for (const Flag& flag : syntax.flags) {
        const std::string letter = flag.letter != 0 ? std::string{'-', flag.letter, ',', ' '} : "";
        rows.push_back(
            {letter + "--" + flag.name + " " + flag.value_name,
             flag.help + (flag.default_value.empty() ? "" : "; default " + flag.default_value)});
    }
    rows.push_back({"-h, --help", "show this text"});
    return "Usage: qemu-prealloc " + syntax.usage + "\n\n" + syntax.summary + "\n\nOptions:\n" +
           report::format_table(rows, "  ");
}

} // namespace

std::string Arguments::text(const std::string& flag, const std::string& otherwise) const {
    const auto found = given.find(flag);
    return found == given.end() ? otherwise : found->second;
}

std::optional<Arguments> parse_arguments(const Syntax& syntax, const Words& words) {
    const std::string hint = "; usage: qemu-prealloc " + syntax.usage + ", or --help";
    Arguments arguments;
    CLI::App app;
    app.allow_extras();
    for (const Flag& flag : syntax.flags) {
        const std::string names =
            (flag.letter != 0 ? std::string{'-', flag.letter, ','} : "") + "--" + flag.name;
        const auto store = [&](const std::string& value) { arguments.given[flag.name] = value; };
        if (flag.value_name.empty()) {
            app.add_flag_callback(names, [store] { store("true"); })->disable_flag_override();
        } else {
            app.add_option_function<std::string>(names, store)->take_last();
        }
    }
    const auto end = end_of_ours(syntax, words);
    try {
        app.parse(Words(std::make_reverse_iterator(end), words.rend()));
    } catch (const CLI::CallForHelp&) {
        report::print(help_text(syntax));
        return std::nullopt;
    } catch (const CLI::ParseError& error) {
        throw UsageError(error.what() + hint);
    }
    arguments.rest = app.remaining();
    for (const auto& word : arguments.rest) {
        if (word.starts_with('-')) {
            throw UsageError(fmt::format("unknown option {}{}", word, hint));
        }
    }
    arguments.rest.insert(arguments.rest.end(), end != words.end() && *end == "--" ? end + 1 : end,
                          words.end());
    const std::size_t most = syntax.rest == Syntax::Rest::one_word ? 1 : 0;
    if (syntax.rest != Syntax::Rest::command && arguments.rest.size() > most) {
        throw UsageError("unexpected '" + arguments.rest[most] + "'" + hint);
    }
    return arguments;
}

std::string socket_of(const config::Configuration& configuration, const Arguments& arguments) {
    const std::string socket = arguments.text("socket", configuration.choices_for("").socket);
    return prealloc::lower_case(socket) == "none" ? "" : socket;
}

} // namespace cli
