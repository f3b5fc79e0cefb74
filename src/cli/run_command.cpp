#include "cli/commands.hpp"
#include "cli/invocation.hpp"
#include "launch/program.hpp"
#include "launch/reading.hpp"
#include "qemu/option_table.hpp"
#include "report/output.hpp"
#include "report/reporter.hpp"

#include <algorithm>

namespace cli {
namespace {

[[noreturn]] void launch_guest(const Arguments& arguments, bool is_wrapper,
                               const launch::ProcessState& state, report::Recorder& recorder) {
    // Without flags a faulty configuration only turns the launcher off, as it must under cpr-exec.
    const bool must_not_refuse = launch::is_cpr_exec();
    Invocation invocation;
    try {
        invocation = read_invocation(arguments);
    } catch (const UsageError& error) {
        if (!must_not_refuse) {
            throw;
        }
        invocation = read_invocation({{}, arguments.rest});
        invocation.request.why_disabled = error.what();
    }
    launch::Request& request = invocation.request;
    request.program = real_qemu(invocation.configuration, request.argv[0], is_wrapper);
    if (is_wrapper) {
        launch::leave_trail(request.program);
        if (!qemu::is_named_like_qemu(request.argv[0])) { // only QEMU's own name tells its target
            request.argv[0] = request.program;
        }
    }
    if (const Words& warnings = invocation.configuration.warnings;
        !warnings.empty() && !qemu::is_query(request.argv)) {
        std::for_each(warnings.begin(), warnings.end(), report::say);
    }
    if (arguments.has("report") && !must_not_refuse) {
        report::require_writable(invocation.choices.report, "report");
    }
    request.socket = invocation.choices.socket;
    report::Reporter reporter(invocation.choices, invocation.configuration.warnings, recorder);
    launch::run(request, state, reporter);
}

[[noreturn]] void start(const Arguments& arguments, bool is_wrapper,
                        const launch::ProcessState& state) {
    report::Recorder recorder(arguments.rest, is_wrapper);
    try {
        launch_guest(arguments, is_wrapper, state, recorder);
    } catch (const std::exception& error) {
        recorder.refused(error.what());
        throw;
    }
}

} // namespace

int run_command(const Words& words) {
    const launch::ProcessState state;
    const auto arguments = parse_arguments(
        {"[run] [OPTIONS] [--] QEMU [ARGS...]",
         "Fill the guest's memory node by node, pin its vCPUs, and become QEMU.",
         config::flags_of(config::launch_options(), {config::config_flag}), Syntax::Rest::command},
        words);
    if (!arguments) {
        return 0;
    }
    start(*arguments, false, state);
}

int wrap_qemu(const Words& argv) {
    const launch::ProcessState state;
    start({{}, argv}, true, state);
}

} // namespace cli
