#include "cli/commands.hpp"
#include "cli/invocation.hpp"
#include "qemu/option_table.hpp"
#include "report/output.hpp"
#include "report/plan_json.hpp"
#include "report/plan_table.hpp"
#include "report/reporter.hpp"
#include "service/client.hpp"

namespace cli {
namespace {

/// A plan can be made for a QEMU that is not installed here, but not for any word at all.
std::string program_if_present(const Invocation& invocation, bool for_another_host) {
    const std::string& name = invocation.request.argv[0];
    try {
        return real_qemu(invocation.configuration, name, false);
    } catch (const launch::Refusal&) {
        if (qemu::is_named_like_qemu(name) || (for_another_host && qemu::hints_at_qemu(name))) {
            return {};
        }
        throw;
    }
}

} // namespace

int plan_command(const Words& words) {
    const auto arguments = parse_arguments(
        {"plan [OPTIONS] [--] QEMU [ARGS...]", "Show what 'run' would do, and change nothing.",
         config::flags_of(
             config::launch_options(),
             {config::config_flag,
              {"json", "", "print the plan as JSON"},
              {"sysroot", "DIR", "plan for the host whose /sys and /proc are under DIR"}}),
         Syntax::Rest::command},
        words);
    if (!arguments) {
        return 0;
    }
    Invocation invocation = read_invocation(*arguments);
    invocation.configuration.require_correct();
    invocation.request.program = program_if_present(invocation, arguments->has("sysroot"));
    service::Client client(invocation.choices.socket);
    invocation.request.service = &client;
    plan::Plan plan =
        launch::preview(invocation.request, prealloc::Sysroot(arguments->text("sysroot")));
    report::add_doubts(invocation.configuration.warnings, plan);

    if (arguments->has("json")) {
        report::write_plan_json(plan, report::print);
    } else {
        report::print(report::plan_table(plan));
        for (const auto& warning : plan.warnings) {
            report::print("warning: " + report::printable(warning.line()) + "\n");
        }
    }
    for (const auto& problem : plan.problems) {
        report::say(problem.line());
    }
    return plan.problems.empty() ? 0 : launch::status_refused;
}

} // namespace cli
