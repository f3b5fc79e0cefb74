#pragma once

#include "config/configuration.hpp"
#include "ctl/doctor/remedy.hpp"
#include "libvirt/connection.hpp"
#include "plan/model/notice.hpp"
#include "prealloc/host.hpp"
#include "survey/syscall_filter.hpp"

#include <functional>

namespace doctor {

enum class Level { ok, warning, problem };

struct Finding {
    Finding(std::string name, Level how_bad, std::string what)
        : check(std::move(name)), level(how_bad), message(std::move(what)) {}
    Finding(std::string name, Level how_bad, std::string what, const Remedy& cure)
        : check(std::move(name)), level(how_bad), message(std::move(what)), remedy(cure.command()) {
    }

    /// Passes on what a guest's plan says. `otherwise` is for a notice that has no command.
    Finding(std::string name, const std::string& guest, const plan::Notice& notice,
            const std::optional<Remedy>& otherwise)
        : check(std::move(name)), level(Level::warning), message(guest + ": " + notice.line()),
          remedy(notice.command.empty() && otherwise ? otherwise->command() : notice.command) {}

    std::string check;
    Level level;
    std::string message;
    std::string remedy; ///< a shell command
};
using Findings = std::vector<Finding>;

/// What is being examined.
struct CheckContext {
    prealloc::Host host;
    std::string launcher; ///< this program's file
    config::Configuration configuration;
    std::string socket; ///< the service's
    std::string user;   ///< who runs QEMU; empty to take libvirt's user, or else ourselves
    /// The real QEMU behind a link's name. Throws if there is none.
    std::function<std::string(const std::string&)> real_qemu;
    std::string libvirt_uri = {}; ///< empty for the default
    survey::FilterTrial filter = {};
    std::shared_ptr<libvirt::Connection> libvirt = {}; ///< null if it cannot be asked
    std::string why_no_libvirt = {};                   ///< empty also if this host has none
    std::vector<libvirt::Domain> domains = {};
    bool may_plan_domains = false; ///< libvirt gives no command line over a read-only connection
};

[[nodiscard]] Findings check_configuration(const CheckContext& context);
[[nodiscard]] Findings check_kernel(const CheckContext& context);
[[nodiscard]] Findings check_qemu(const CheckContext& context);
[[nodiscard]] Findings check_pools(const CheckContext& context);
[[nodiscard]] Findings check_mounts(const CheckContext& context);
[[nodiscard]] Findings check_cgroups(const CheckContext& context);
[[nodiscard]] Findings check_permissions(const CheckContext& context);
[[nodiscard]] Findings check_seccomp(const CheckContext& context);
[[nodiscard]] Findings check_tracing(const CheckContext& context);
[[nodiscard]] Findings check_service(const CheckContext& context);
[[nodiscard]] Findings check_domains(const CheckContext& context);
[[nodiscard]] Findings check_guests(const CheckContext& context);
[[nodiscard]] Findings check_proxmox(const CheckContext& context);
[[nodiscard]] Findings check_apparmor(const CheckContext& context);
[[nodiscard]] Findings check_selinux(const CheckContext& context);
[[nodiscard]] Findings check_capability_cache(const CheckContext& context);

/// As libvirt counts: 7002022 for 7.2.22. Nothing if the program does not say.
[[nodiscard]] std::optional<std::uint64_t> qemu_version(const std::string& program);

} // namespace doctor
