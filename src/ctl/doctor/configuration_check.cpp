#include "ctl/doctor/checks.hpp"
#include "plan/steps.hpp"
#include "survey/program.hpp"

#include <unistd.h>

namespace doctor {
namespace {

/// Settings, in the defaults or in a section, that a launch on this host would refuse.
std::set<std::string> unmet_settings(const config::Configuration& configuration,
                                     const prealloc::Host& host) {
    plan::Facts facts;
    facts.host = host;
    config::Words names{""};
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

} // namespace

Findings check_configuration(const CheckContext& context) {
    const config::Configuration& configuration = context.configuration;
    const Remedy edit{Cure::edit_configuration, {configuration.path}};
    Findings findings;
    for (const auto& mistake : configuration.mistakes) {
        findings.push_back({"configuration", Level::problem, mistake, edit});
    }
    for (const auto& warning : configuration.warnings) {
        findings.push_back({"configuration", Level::warning, warning, edit});
    }
    for (const auto& problem : unmet_settings(configuration, context.host)) {
        findings.push_back({"configuration", Level::problem, problem, edit});
    }
    for (const auto& [link, path] : configuration.qemu) {
        if (::access(path.c_str(), X_OK) != 0) {
            findings.push_back(
                {"configuration", Level::problem, "qemu: there is no program " + path, edit});
        }
        if (survey::is_launcher(path)) {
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

} // namespace doctor
