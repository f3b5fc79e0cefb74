#include "ctl/plan/command.hpp"

#include "config/arguments.hpp"
#include "ctl/domains/running.hpp"
#include "ctl/plan/domains.hpp"
#include "ctl/plan/preview.hpp"
#include "ctl/status/wrapped.hpp"
#include "libvirt/wrapper.hpp"
#include "output/refusal.hpp"
#include "output/text.hpp"
#include "qemu/option_table.hpp"
#include "report/plan_json.hpp"
#include "report/plan_table.hpp"
#include "report/reporter.hpp"
#include "survey/reading.hpp"

#include <set>

namespace ctl {
namespace {

/// The QEMU to probe; empty if it is not installed here. Throws if the name is not even like
/// QEMU's.
std::string program_if_present(const survey::Invocation& invocation, bool for_another_host) {
    const std::string& name = invocation.request.argv[0];
    try {
        return survey::real_qemu(invocation.configuration, name, false);
    } catch (const output::Refusal&) {
        if (qemu::is_named_like_qemu(name) || (for_another_host && qemu::hints_at_qemu(name))) {
            return {};
        }
        throw;
    }
}

/// `running` is the UUID of a domain whose present memory would be free by then.
plan::Plan preview_of(survey::Invocation invocation, const config::Arguments& arguments,
                      const std::string& running = "") {
    invocation.configuration.require_correct();
    survey::Request& request = invocation.request;
    request.program = program_if_present(invocation, arguments.has("sysroot"));
    request.settings.is_forecast = true;
    request.socket = invocation.choices.socket;
    const prealloc::Sysroot root(arguments.text("sysroot"));
    plan::Plan plan = preview(request, root);
    if (!running.empty() && root.is_live() && !plan.backends.empty()) {
        survey::ServiceSession service(request.socket);
        plan = preview_restart(survey::read_guest_or_explain(request.argv), request.settings,
                               request.program, process_of(running), service);
    }
    report::add_config_warnings(invocation.configuration.warnings, plan);
    return plan;
}

void print_warnings(const plan::Plan& plan) {
    std::set<std::string> seen;
    for (const std::string& line : plan::lines_of(plan.warnings)) {
        if (seen.insert(line).second) {
            output::print("warning: " + output::printable(line) + "\n");
        }
    }
}

/// Returns the exit status.
int say_problems(const plan::Plan& plan) {
    for (const auto& problem : plan.problems) {
        output::say(problem.line());
    }
    return plan.problems.empty() ? 0 : output::status_refused;
}

std::string verdict_on(const plan::Plan& plan, const plan::Settings& settings, bool is_running,
                       bool is_wrapped) {
    const std::string when = is_running ? ", once it has stopped" : "";
    if (!plan.problems.empty()) {
        return "would not start" + when;
    }
    const std::string kind = kind_of_start(plan, settings, is_running);
    return "would start " + (kind == "background" ? "with a background fill" : kind) +
           (is_wrapped || kind == "unchanged" ? "" : " if it were wrapped") + when;
}

/// Returns the exit status.
int print_named(const std::string& headline, const plan::Plan& plan,
                const config::Arguments& arguments) {
    if (arguments.has("json")) {
        report::write_plan_json(plan, output::print);
        return say_problems(plan);
    }
    output::print(output::printable(headline) + ".\n");
    const int status = say_problems(plan);
    print_warnings(plan);
    std::string tables = "\n" + report::plan_tables(plan);
    tables.pop_back();
    output::print(tables);
    return status;
}

int plan_named(const NamedDomain& domain, const config::Arguments& arguments) {
    const survey::Request& request = domain.invocation.request;
    plan::Plan plan =
        preview_of(domain.invocation, arguments, domain.is_running ? domain.start.uuid : "");
    report::add_config_warnings(caveats_about(domain.start, request), plan);
    const std::string verdict = verdict_on(plan, request.settings, domain.is_running,
                                           libvirt::is_wrapped(domain.start.argv.front()));
    const int status = print_named(domain.start.name + " " + verdict, plan, arguments);
    if (arguments.has("verbose") && !arguments.has("json")) {
        output::print("\nQEMU's arguments, without disks, networks and consoles:\n" +
                      report::plan_command_line(plan));
    }
    return status;
}

int plan_named(const RunningQemu& running, const config::Arguments& arguments) {
    const survey::Invocation& invocation = running.invocation;
    const survey::Request& request = invocation.request;
    invocation.configuration.require_correct();
    survey::ServiceSession service(invocation.choices.socket);
    plan::Plan plan =
        request.why_disabled.empty()
            ? preview_restart(running.guest, request.settings, "", running.process, service)
            : survey::fallback_plan(request, request.why_disabled);
    plan.argv = running.process.argv; // its next line is its manager's to write
    plan.files.clear();
    report::add_config_warnings(invocation.configuration.warnings, plan);
    const auto seen = status::examine_with_records({running.process}).front();
    return print_named(seen.label() + " " +
                           verdict_on(plan, request.settings, true, seen.is_wrapped == true),
                       plan, arguments);
}

} // namespace

int plan_command(const config::Words& words) {
    const config::Syntax syntax{
        "plan [OPTIONS] (--domain NAME... | PID | --xml FILE... | --all | [--] QEMU [ARGS...])",
        "Show what 'run' would do, and change nothing. Of several libvirt domains, show\n"
        "whether they all fit if they are started in turn.",
        config::flags_of(
            config::launch_options(),
            {config::config_flag,
             guest_flag,
             xml_flag,
             {"all", "", "every domain"},
             connect_flag,
             {"json", "", "print the plan as JSON"},
             {"sysroot", "DIR", "plan for the host whose /sys and /proc are under DIR"}}),
        config::Syntax::Rest::domains_or_command};
    const auto arguments = config::parse_arguments(syntax, words);
    if (!arguments) {
        return 0;
    }
    const auto sources = domain_sources(*arguments);
    if (sources.size() > 1 || arguments->has("all")) {
        return plan_domains(sources, *arguments);
    }
    if (!sources.empty()) {
        return std::visit([&](const auto& named) { return plan_named(named, *arguments); },
                          read_domain_or_running(sources, *arguments));
    }
    const plan::Plan plan = preview_of(survey::read_invocation(*arguments), *arguments);
    if (arguments->has("json")) {
        report::write_plan_json(plan, output::print);
    } else {
        output::print(report::plan_tables(plan) + report::plan_command_line(plan));
        print_warnings(plan);
    }
    return say_problems(plan);
}

} // namespace ctl
