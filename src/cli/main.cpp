#include "cli/commands.hpp"
#include "config/spelling.hpp"
#include "launch/outcome.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"
#include "report/output.hpp"
#include "status/journal_socket.hpp"

#include <algorithm>
#include <cstdlib>

namespace cli {
namespace {

struct Command {
    std::string_view name;
    int (*run)(const Words&);
    std::string_view summary;
};

const std::vector<Command>& commands() {
    static const std::vector<Command> table{
        {"run", run_command, "prepare a guest's memory and become QEMU (the default)"},
        {"plan", plan_command, "show what run would do"},
        {"enable", enable_command, "make libvirt domains start through the wrapper"},
        {"disable", disable_command, "give libvirt domains their own emulator back"},
        {"status", status_command, "show the pools and every running QEMU"},
        {"history", history_command, "show past starts on this host"},
        {"doctor", doctor_command, "check this host's set-up"},
        {"serve", serve_command, "run the service that holds zeroed memory"},
        {"warm", warm_command, "have the service zero a guest's memory now"},
        {"drain", drain_command, "give the service's stock back"},
        {"bench", bench_command, "time starts, and measure memory, on this host"},
        {"govern", govern_command, "in a guest: use fewer cores while steal time is high"},
    };
    return table;
}

int show_help() {
    run_command({"--help"});
    std::vector<report::Row> rows;
    for (const Command& command : commands()) {
        rows.push_back({std::string(command.name), std::string(command.summary)});
    }
    report::print("\nCommands, each with its own --help:\n" + report::format_table(rows, "  "));
    return 0;
}

/// True for an option that QEMU or a fork of it may have, and we do not.
bool is_qemus_option(std::string_view word) {
    if (word.starts_with("--")) {
        return word != "--help" && word != "--version" &&
               qemu::arity_of(word.substr(2)) != qemu::Arity::unknown;
    }
    return word.starts_with('-') && word.find_first_not_of("hqv", 1) != std::string_view::npos;
}

/// A link of any other name may as well be a short name for the launcher. Its first word tells.
bool stands_for_qemu(const std::string& program, const std::string& first) {
    const auto name = prealloc::base_name(program);
    if (qemu::is_named_like_qemu(name)) {
        return true;
    }
    const auto is_first = [&](const Command& command) { return command.name == first; };
    if (name == "qemu-prealloc" || std::any_of(commands().begin(), commands().end(), is_first)) {
        return false;
    }
    return name.starts_with("qemu-kvm") || is_qemus_option(first);
}

int dispatch(const Words& argv) {
    const std::string first = argv.size() > 1 ? argv[1] : "";
    if (stands_for_qemu(argv[0], first)) {
        return wrap_qemu(argv);
    }
    if (first == "--version") {
        report::print("qemu-prealloc " QEMU_PREALLOC_VERSION "\n");
        return 0;
    }
    if (first == "--help" || first == "-h" || first == "help") {
        return show_help();
    }
    if (first == "bench") { // its starts are no guest's
        ::setenv(status::no_journal_variable, "1", 1);
    }
    for (const Command& command : commands()) {
        if (command.name == first) {
            return command.run({argv.begin() + 2, argv.end()});
        }
    }
    try {
        return run_command({argv.begin() + 1, argv.end()});
    } catch (const launch::Refusal& refusal) {
        for (const Command& command : commands()) {
            if (refusal.status() == launch::status_not_found &&
                config::edit_distance(first, std::string(command.name)) <= 2) {
                throw launch::Refusal("'" + first +
                                          "' is neither a program nor a command; did you mean '" +
                                          std::string(command.name) + "'?",
                                      refusal.status());
            }
        }
        throw;
    }
}

} // namespace
} // namespace cli

int main(int argc, char** argv) {
    try {
        return cli::dispatch(argc > 0 ? cli::Words(argv, argv + argc) : cli::Words{""});
    } catch (const launch::Refusal& refusal) {
        report::say(refusal.what());
        return refusal.status();
    } catch (const std::exception& error) {
        report::say(error.what());
        return launch::status_refused;
    }
}
