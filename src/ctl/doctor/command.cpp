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
#include <array>

#include <unistd.h>

namespace doctor {
namespace {

/// Each daemon has its socket while it runs, or while systemd would start it.
bool has_libvirt_socket() {
    return std::ranges::any_of(
        std::array{"/run/libvirt/libvirt-sock-ro", "/run/libvirt/virtqemud-sock-ro"},
        [](const char* path) { return ::access(path, F_OK) == 0; });
}

void ask_libvirt(CheckContext& context) {
    using libvirt::Connection;
    const auto connect = [&](Connection::Access access) {
        return std::make_shared<Connection>(context.libvirt_uri, access, std::chrono::seconds(10));
    };
    try {
        auto connection = connect(Connection::Access::read); // which any user may
        context.domains = connection->domains();
        context.libvirt = std::move(connection);
        context.libvirt = connect(Connection::Access::write);
        context.may_plan_domains = true;
    } catch (const prealloc::Error& error) {
        if (context.libvirt || !context.libvirt_uri.empty() || has_libvirt_socket()) {
            context.why_no_libvirt = error.what();
        }
    }
}

Findings examine(const config::Configuration& configuration, const config::Arguments& arguments) {
    CheckContext context{
        {},
        survey::launcher_path(),
        configuration,
        config::socket_of(configuration, arguments),
        arguments.text("user"),
        [&](const std::string& link) { return survey::real_qemu(configuration, link, true); },
        arguments.text("connect")};
    plan::Settings demanding; // so that every call of a launch is tried
    demanding.background_fill = true;
    context.filter = survey::try_filter({}, demanding);
    if (!context.filter.may_place) { // the filter would kill us too, for reading the host
        return check_seccomp(context);
    }
    context.host = prealloc::read_host();
    ask_libvirt(context);

    Findings findings;
    for (const auto check :
         {check_configuration, check_kernel, check_qemu, check_pools, check_mounts,
          check_permissions, check_cgroups, check_seccomp, check_tracing, check_service,
          check_domains, check_guests, check_proxmox, check_apparmor, check_selinux,
          check_capability_cache}) {
        std::ranges::move(check(context), std::back_inserter(findings));
    }
    return findings;
}

} // namespace

int doctor_command(const config::Words& words) {
    const auto arguments = config::parse_arguments(
        {"doctor [OPTIONS]",
         "Check this host, and give the command that mends each finding. Exits 1 on a problem.",
         {{"json", "", "print JSON"},
          {"user", "NAME", "the name or number of the user who runs QEMU; default: libvirt's"},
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
    const Findings findings = examine(configuration, *arguments);
    output::print(arguments->has("json") ? findings_json(findings) : findings_text(findings));
    const auto is_problem = [](const Finding& finding) { return finding.level == Level::problem; };
    return std::any_of(findings.begin(), findings.end(), is_problem) ? 1 : 0;
}

} // namespace doctor
