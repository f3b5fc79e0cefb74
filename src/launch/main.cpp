// The launcher. It starts QEMU, and hands every other command to a program of its own.

#include "config/spelling.hpp"
#include "launch/invocation.hpp"
#include "launch/program.hpp"
#include "launch/reading.hpp"
#include "output/text.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"

#include <algorithm>
#include <array>

namespace launch {
namespace {

using config::Words;

struct Command {
    std::string_view name;
    std::string_view summary;
};

constexpr std::array<Command, 12> commands{{
    {"run", "prepare a guest's memory and become QEMU (the default)"},
    {"plan", "show what run would do"},
    {"enable", "make libvirt domains start through the wrapper"},
    {"disable", "give libvirt domains their own emulator back"},
    {"status", "show the pools and every running QEMU"},
    {"history", "show past starts on this host"},
    {"doctor", "check this host's set-up"},
    {"serve", "run the service that holds zeroed memory"},
    {"warm", "have the service zero a guest's memory now"},
    {"drain", "give the service's stock back"},
    {"bench", "time starts, and measure memory, on this host"},
    {"govern", "in a guest: use fewer cores while steal time is high"},
}};

bool is_command(const std::string& word) {
    return std::ranges::count(commands, word, &Command::name) > 0;
}

[[noreturn]] void launch_guest(const config::Arguments& arguments, bool is_wrapper,
                               const ProcessState& state, Recorder& recorder) {
    // Without flags a faulty configuration only turns the launcher off, as it must under cpr-exec.
    const bool must_not_refuse = is_cpr_exec();
    Invocation invocation;
    try {
        invocation = read_invocation(arguments);
    } catch (const config::UsageError& error) {
        if (!must_not_refuse) {
            throw;
        }
        invocation = read_invocation({{}, arguments.rest});
        invocation.request.why_disabled = error.what();
    }
    Request& request = invocation.request;
    request.program = real_qemu(invocation.configuration, request.argv[0], is_wrapper);
    if (is_wrapper) {
        leave_trail(request.program);
        if (!qemu::is_named_like_qemu(request.argv[0])) { // only QEMU's own name tells its target
            request.argv[0] = request.program;
        }
    }
    if (const Words& warnings = invocation.configuration.warnings;
        !warnings.empty() && !qemu::is_query(request.argv)) {
        std::for_each(warnings.begin(), warnings.end(), output::say);
    }
    if (arguments.has("report") && !must_not_refuse) {
        output::require_writable(invocation.choices.report, "report");
    }
    request.socket = invocation.choices.socket;
    Reporter reporter(invocation.choices, invocation.configuration.warnings, recorder);
    run(request, state, reporter);
}

[[noreturn]] void start(const config::Arguments& arguments, bool is_wrapper,
                        const ProcessState& state) {
    Recorder recorder(arguments.rest, is_wrapper);
    try {
        launch_guest(arguments, is_wrapper, state, recorder);
    } catch (const std::exception& error) {
        recorder.refused(error.what());
        throw;
    }
}

int run_command(const Words& words) {
    const ProcessState state;
    const auto arguments = config::parse_arguments(
        {"[run] [OPTIONS] [--] QEMU [ARGS...]",
         "Fill the guest's memory node by node, pin its vCPUs, and become QEMU.",
         config::flags_of(config::launch_options(), {config::config_flag}),
         config::Syntax::Rest::command},
        words);
    if (!arguments) {
        return 0;
    }
    start(*arguments, false, state);
}

int show_help() {
    run_command({"--help"});
    std::vector<output::Row> rows;
    rows.reserve(commands.size());
    for (const Command& command : commands) {
        rows.push_back({std::string(command.name), std::string(command.summary)});
    }
    output::print("\nCommands, each with its own --help:\n" + output::format_table(rows, "  "));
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
    return qemu::is_named_like_qemu(name) ||
           (name != "qemu-prealloc" && !is_command(first) &&
            (name.starts_with("qemu-kvm") || is_qemus_option(first)));
}

int dispatch(const Words& argv) {
    const std::string first = argv.size() > 1 ? argv[1] : "";
    if (stands_for_qemu(argv[0], first)) {
        start({{}, argv}, true, ProcessState());
    }
    if (first == "--version") {
        output::print("qemu-prealloc " QEMU_PREALLOC_VERSION "\n");
        return 0;
    }
    if (first == "--help" || first == "-h" || first == "help") {
        return show_help();
    }
    if (first == "serve") {
        become_own_program("qemu-prealloc-service", {argv.begin() + 2, argv.end()});
    }
    if (first != "run" && is_command(first)) {
        become_own_program("qemu-prealloc-ctl", {argv.begin() + 1, argv.end()});
    }
    try {
        return run_command({argv.begin() + (first == "run" ? 2 : 1), argv.end()});
    } catch (const Refusal& refusal) {
        for (const Command& command : commands) {
            if (refusal.status() == status_not_found && first != "run" &&
                config::edit_distance(first, std::string(command.name)) <= 2) {
                throw Refusal("'" + first + "' is neither a program nor a command; did you mean '" +
                                  std::string(command.name) + "'?",
                              refusal.status());
            }
        }
        throw;
    }
}

} // namespace
} // namespace launch

int main(int argc, char** argv) {
    return launch::exit_status_of([&] {
        return launch::dispatch(argc > 0 ? config::Words(argv, argv + argc) : config::Words{""});
    });
}
