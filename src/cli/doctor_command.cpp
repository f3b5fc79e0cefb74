#include "cli/commands.hpp"
#include "cli/invocation.hpp"
#include "config/service_options.hpp"
#include "doctor/checks.hpp"
#include "launch/program.hpp"
#include "plan/steps.hpp"
#include "report/json.hpp"
#include "report/output.hpp"

#include <unistd.h>

#include <algorithm>

namespace cli {
namespace {

using doctor::Findings;
using doctor::Level;

std::string level_name(Level level) {
    return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

/// What this host would refuse in the defaults and in each section.
std::set<std::string> unmet_settings(const config::Configuration& configuration,
                                     const prealloc::Host& host) {
    plan::Facts facts;
    facts.host = host;
    Words names{""};
    for (const auto& section : configuration.guests) {
        names.push_back(section.pattern);
    }
    std::set<std::string> problems;
    for (const auto& name : names) {
        plan::Plan plan;
        plan::check_settings({{}, facts, configuration.choices_for(name).settings}, plan);
        for (const auto& problem : plan.problems) {
            problems.insert(problem.line());
        }
    }
    return problems;
}

Findings check_configuration(const config::Configuration& configuration,
                             const prealloc::Host& host) {
    const std::string edit = "editor " + configuration.path;
    Findings findings;
    for (const auto& mistake : configuration.mistakes) {
        findings.push_back({"configuration", Level::problem, mistake, edit});
    }
    for (const auto& warning : configuration.warnings) {
        findings.push_back({"configuration", Level::warning, warning, edit});
    }
    for (const auto& problem : unmet_settings(configuration, host)) {
        findings.push_back({"configuration", Level::problem, problem, edit});
    }
    for (const auto& [link, path] : configuration.qemu) {
        if (::access(path.c_str(), X_OK) != 0) {
            findings.push_back(
                {"configuration", Level::problem, "qemu: there is no program " + path, edit});
        }
        if (launch::is_launcher(path)) {
            findings.push_back({"configuration", Level::warning,
                                path + " is the launcher itself, so QEMU is sought on PATH", edit});
        }
    }
    if (findings.empty()) {
        findings.push_back(
            {"configuration", Level::ok,
             configuration.path +
                 (configuration.exists ? " is valid" : " is absent, so the defaults apply")});
    }
    return findings;
}

std::string findings_json(const Findings& findings) {
    report::Json list = report::Json::array();
    for (const auto& finding : findings) {
        list.push_back({{"check", finding.check},
                        {"level", level_name(finding.level)},
                        {"message", finding.message},
                        {"remedy", finding.remedy}});
    }
    return report::json_text({{"format", report::json_format}, {"findings", list}});
}

std::string findings_text(const Findings& findings) {
    std::vector<report::Row> rows;
    for (const auto& finding : findings) {
        rows.push_back({level_name(finding.level), finding.check, finding.message});
        if (!finding.remedy.empty()) {
            rows.push_back({"", "", "$ " + finding.remedy});
        }
    }
    return report::format_table(rows);
}

} // namespace

int doctor_command(const Words& words) {
    const auto arguments = parse_arguments(
        {"doctor [OPTIONS]",
         "Check this host, and give the command that mends each finding. Exits 1 on a problem.",
         {{"json", "", "print JSON"},
          {"user", "NAME", "the user who runs QEMU; default: libvirt's"},
          config::socket_flag,
          config::config_flag}},
        words);
    if (!arguments) {
        return 0;
    }
    const config::Configuration configuration =
        config::load_configuration(arguments->text("config"));
    const doctor::CheckContext context{
        prealloc::read_host(),
        launch::own_path(),
        configuration.exists ? configuration.path : "",
        socket_of(configuration, *arguments),
        arguments->text("user"),
        [&](const std::string& link) { return real_qemu(configuration, link, true); }};

    Findings findings = check_configuration(configuration, context.host);
    for (const auto check :
         {doctor::check_kernel, doctor::check_qemu, doctor::check_pools, doctor::check_mounts,
          doctor::check_permissions, doctor::check_cgroups, doctor::check_service,
          doctor::check_apparmor, doctor::check_capability_cache}) {
        const Findings more = check(context);
        findings.insert(findings.end(), more.begin(), more.end());
    }
    report::print(arguments->has("json") ? findings_json(findings) : findings_text(findings));
    const auto is_problem = [](const doctor::Finding& finding) {
        return finding.level == Level::problem;
    };
    return std::any_of(findings.begin(), findings.end(), is_problem) ? 1 : 0;
}

} // namespace cli
