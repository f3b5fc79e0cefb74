#include "cli/commands.hpp"
#include "cli/invocation.hpp"
#include "config/service_options.hpp"
#include "doctor/checks.hpp"
#include "launch/program.hpp"
#include "report/findings.hpp"
#include "report/output.hpp"

#include <algorithm>

namespace cli {

int doctor_command(const Words& words) {
    const auto arguments = parse_arguments(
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
    const doctor::CheckContext context{
        prealloc::read_host(),
        launch::own_path(),
        configuration,
        socket_of(configuration, *arguments),
        arguments->text("user"),
        [&](const std::string& link) { return real_qemu(configuration, link, true); },
        arguments->text("connect")};

    doctor::Findings findings;
    for (const auto check : {doctor::check_configuration, doctor::check_kernel, doctor::check_qemu,
                             doctor::check_pools, doctor::check_mounts, doctor::check_permissions,
                             doctor::check_cgroups, doctor::check_tracing, doctor::check_service,
                             doctor::check_domains, doctor::check_proxmox, doctor::check_apparmor,
                             doctor::check_selinux, doctor::check_capability_cache}) {
        const doctor::Findings more = check(context);
        findings.insert(findings.end(), more.begin(), more.end());
    }
    report::print(arguments->has("json") ? report::findings_json(findings)
                                         : report::findings_text(findings));
    const auto is_problem = [](const doctor::Finding& finding) {
        return finding.level == doctor::Level::problem;
    };
    return std::any_of(findings.begin(), findings.end(), is_problem) ? 1 : 0;
}

} // namespace cli
