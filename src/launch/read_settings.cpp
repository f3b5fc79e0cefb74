#include "launch/steps.hpp"
#include "output/refusal.hpp"
#include "output/text.hpp"
#include "qemu/option_table.hpp"
#include "survey/invocation.hpp"
#include "survey/program.hpp"
#include "survey/reading.hpp"

namespace launch {
namespace {

survey::Invocation invocation_of(const config::Arguments& arguments) {
    try {
        return survey::read_invocation(arguments);
    } catch (const config::UsageError& error) {
        if (!survey::is_cpr_exec()) {
            throw;
        }
        // A refusal would end a running guest. Without the flags, a mistake in the configuration
        // only
        // turns the launcher off.
        survey::Invocation invocation = survey::read_invocation({{}, arguments.rest});
        invocation.request.why_disabled = error.what();
        return invocation;
    }
}

std::string program_for(const Call& call, const survey::Invocation& invocation) {
    try {
        return survey::real_qemu(invocation.configuration, invocation.request.argv[0],
                                 call.is_wrapper);
    } catch (const output::Refusal& refusal) {
        if (refusal.status() == output::status_not_found) {
            suggest_command(call);
        }
        throw;
    }
}

} // namespace

void read_settings(const Call& call, Launch& launch) {
    const survey::Invocation invocation = invocation_of(call.arguments);
    survey::Request& request = launch.request = invocation.request;
    request.program = program_for(call, invocation);
    if (call.is_wrapper) {
        survey::leave_trail(request.program);
        if (!qemu::is_named_like_qemu(request.argv[0])) { // only QEMU's own name tells its target
            request.argv[0] = request.program;
        }
    }
    if (call.arguments.has("report") && !survey::is_cpr_exec()) {
        output::require_writable(invocation.choices.report, "report");
    }
    if (qemu::is_query(request.argv)) {
        become(request.program, request.argv, {}, launch.inherited);
    }
    request.socket = invocation.choices.socket;
    launch.service = survey::ServiceSession(request.socket);
    launch.report.configure(invocation.choices, invocation.configuration.warnings);
    for (const std::string& warning : invocation.configuration.warnings) {
        launch.report.warn({warning});
    }
}

} // namespace launch
