#include "config/arguments.hpp"

#include "output/text.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"

#include <algorithm>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace config {
namespace {

using Rest = Syntax::Rest;

/// Completion and the man page are made from this, and CLI11's own layout changes with its version.
std::string help_text(const Syntax& syntax) {
    std::vector<output::Row> rows;
    for (const Flag& flag : syntax.flags) {
        const std::string letter = flag.letter != 0 ? std::string{'-', flag.letter, ',', ' '} : "";
        rows.push_back(
            {letter + "--" + flag.name + " " + flag.value_name,
             flag.help + (flag.default_value.empty() ? "" : "; default " + flag.default_value)});
    }
    rows.push_back({"-h, --help", "show this text"});
    return "Usage: qemu-prealloc " + syntax.usage + "\n\n" + syntax.summary + "\n\nOptions:\n" +
           output::format_table(rows, "  ");
}

/// QEMU's options seem to be ours if an option without its value has swallowed the program.
std::string why_unknown(const std::string& option, const Arguments& before) {
    if (!before.given.empty() && qemu::is_named_like_qemu(before.given.back().value)) {
        return "unknown option " + option + ", as --" + before.given.back().key + " has taken '" +
               before.given.back().value + "' for its value";
    }
    return "unknown option " + option;
}

/// Throws `CLI::ParseError`.
Arguments parse_as(Rest rest, std::vector<Flag> flags, const Words& words) {
    Arguments arguments;
    CLI::App app;
    app.allow_extras()->prefix_command(rest == Rest::command);
    std::size_t taken = 0;
    bool is_past_options = false;
    const auto take_other_words = [&] {
        for (const Words others = app.remaining(); taken < others.size(); ++taken) {
            const std::string& word = others[taken];
            if (!is_past_options && word == "--") {
                is_past_options = true;
            } else if (!is_past_options && word.starts_with('-')) {
                throw CLI::ParseError(why_unknown(word, arguments), CLI::ExitCodes::ExtrasError);
            } else {
                arguments.rest.push_back(word);
                is_past_options = is_past_options || rest == Rest::command;
            }
        }
        for (std::string& name :
             rest == Rest::domains_or_command ? std::exchange(arguments.rest, {}) : Words{}) {
            arguments.given.push_back({"domain", std::move(name)});
        }
    };
    const bool takes_names = rest == Rest::one_name || rest == Rest::names;
    if (takes_names) {
        flags.push_back({"domain", "NAME", ""});
    }
    for (const Flag& flag : flags) {
        const std::string names =
            (flag.letter != 0 ? std::string{'-', flag.letter, ','} : "") + "--" + flag.name;
        const auto store = [&](const std::string& value) {
            take_other_words();
            if (takes_names && flag.name == "domain") {
                arguments.rest.push_back(value);
            } else {
                arguments.given.push_back({flag.name, value});
            }
        };
        if (flag.value_name.empty()) {
            app.add_flag_callback(names, [store] { store("true"); })->disable_flag_override();
        } else {
            app.add_option_function<std::string>(names, store)->trigger_on_parse();
        }
    }
    app.parse(Words(words.rbegin(), words.rend()));
    take_other_words();
    return arguments;
}

bool may_name_a_domain(const std::string& word) {
    const bool may_be_a_pid = prealloc::parse_number(word).has_value();
    return !prealloc::contains(word, "/") && !qemu::is_named_like_qemu(word) &&
           (may_be_a_pid || !prealloc::parse_size(word));
}

Arguments parse_domains_or_command(const Syntax& syntax, const Words& words) {
    Arguments command = parse_as(Rest::command, syntax.flags, words);
    try {
        if (!command.rest.empty() && std::ranges::count(words, "--") == 0 &&
            may_name_a_domain(command.rest.front())) {
            return parse_as(Rest::domains_or_command, syntax.flags, words);
        }
    } catch (const CLI::CallForHelp&) {
        throw;
    } catch (const CLI::ParseError&) { // the options that follow are QEMU's
    }
    return command;
}

} // namespace

bool Arguments::has(const std::string& flag) const {
    return std::ranges::count(given, flag, &Assignment::key) > 0;
}

std::string Arguments::text(const std::string& flag, const std::string& otherwise) const {
    const auto found = std::ranges::find(given.rbegin(), given.rend(), flag, &Assignment::key);
    return found == given.rend() ? otherwise : found->value;
}

std::optional<Arguments> parse_arguments(const Syntax& syntax, const Words& words) {
    const std::string hint = "; usage: qemu-prealloc " + syntax.usage + ", or --help";
    try {
        Arguments arguments = syntax.rest == Rest::domains_or_command
                                  ? parse_domains_or_command(syntax, words)
                                  : parse_as(syntax.rest, syntax.flags, words);
        const std::size_t most = syntax.rest == Rest::one_name ? 1 : 0;
        if (syntax.rest <= Rest::one_name && arguments.rest.size() > most) {
            throw UsageError("unexpected '" + arguments.rest[most] + "'" + hint);
        }
        return arguments;
    } catch (const CLI::CallForHelp&) {
        output::print(help_text(syntax));
        return std::nullopt;
    } catch (const CLI::ParseError& error) {
        throw UsageError(error.what() + hint);
    }
}

std::string socket_of(const Configuration& configuration, const Arguments& arguments) {
    const std::string socket = arguments.text("socket", configuration.choices_for("").socket);
    return prealloc::lower_case(socket) == "none" ? "" : socket;
}

} // namespace config
