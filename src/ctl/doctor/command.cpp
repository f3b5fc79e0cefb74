#include "ctl/doctor/command.hpp"

#include "config/arguments.hpp"
#include "config/service_options.hpp"
#include "ctl/doctor/checks.hpp"
#include "ctl/doctor/report.hpp"
#include "libvirt/connection.hpp"
#include "output/text.hpp"
#include "survey/invocation.hpp"
#include "survey/program.hpp"

#include <algorithm>

namespace doctor {

int doctor_command(const config::Words& words) {
    const auto arguments = config::parse_arguments(
        {"doctor [OPTIONS]",
         "Check this host, and give the command that mends each finding. Exits 1 on a problem.",
         {{"json", "", "print JSON"},
          {"user", "NAME", "the user who runs QEMU; default: libvirt's"},
          {"connect", "URI",
           "the libvirt to ask; default: $LIBVIRT_DEFAULT_URI, else qemu:///system"},
          config::socket_flag,
          config::config_flag}},
        words);
    if (!arguments) {
        return 0;
    }
    const config::Configuration configuration =
        config::load_configuration(arguments->text("config"));
    CheckContext context{
        prealloc::read_host(),
        survey::launcher_path(),
        configuration,
        config::socket_of(configuration, *arguments),
        arguments->text("user"),
        [&](const std::string& link) { return survey::real_qemu(configuration, link, true); },
        arguments->text("connect")};

    try {
        context.domains = libvirt::list_domains(context.libvirt_uri);
    } catch (const prealloc::Error& error) {
        context.why_no_domains = error.what();
    }

    Findings findings;
    for (const auto check :
         {check_configuration, check_kernel, check_qemu, check_pools, check_mounts,
          check_permissions, check_cgroups, check_tracing, check_service, check_domains,
          check_page_sizes, check_proxmox, check_apparmor, check_selinux, check_capability_cache}) {
        const Findings more = check(context);
        findings.insert(findings.end(), more.begin(), more.end());
    }
    output::print(arguments->has("json") ? findings_json(findings) : findings_text(findings));
    const auto is_problem = [](const Finding& finding) { return finding.level == Level::problem; };
    return std::any_of(findings.begin(), findings.end(), is_problem) ? 1 : 0;
}

} // namespace doctor
