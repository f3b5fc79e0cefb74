#pragma once

#include "config/configuration.hpp"
#include "ctl/doctor/remedy.hpp"
#include "libvirt/domain.hpp"
#include "prealloc/host.hpp"

#include <functional>

namespace doctor {

enum class Level { ok, warning, problem };

struct Finding {
    Finding(std::string name, Level how_bad, std::string what)
        : check(std::move(name)), level(how_bad), message(std::move(what)) {}
    Finding(std::string name, Level how_bad, std::string what, const Remedy& cure)
        : check(std::move(name)), level(how_bad), message(std::move(what)), remedy(cure.command()) {
    }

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
    std::vector<libvirt::Domain> domains = {};
    std::string why_no_domains = {}; ///< if libvirt cannot be asked
};

[[nodiscard]] Findings check_configuration(const CheckContext& context);
[[nodiscard]] Findings check_kernel(const CheckContext& context);
[[nodiscard]] Findings check_qemu(const CheckContext& context);
[[nodiscard]] Findings check_pools(const CheckContext& context);
[[nodiscard]] Findings check_mounts(const CheckContext& context);
[[nodiscard]] Findings check_cgroups(const CheckContext& context);
[[nodiscard]] Findings check_permissions(const CheckContext& context);
[[nodiscard]] Findings check_tracing(const CheckContext& context);
[[nodiscard]] Findings check_service(const CheckContext& context);
[[nodiscard]] Findings check_domains(const CheckContext& context);
[[nodiscard]] Findings check_page_sizes(const CheckContext& context);
[[nodiscard]] Findings check_proxmox(const CheckContext& context);
[[nodiscard]] Findings check_apparmor(const CheckContext& context);
[[nodiscard]] Findings check_selinux(const CheckContext& context);
[[nodiscard]] Findings check_capability_cache(const CheckContext& context);

/// As libvirt counts: 7002022 for 7.2.22. Nothing if the program does not say.
[[nodiscard]] std::optional<std::uint64_t> qemu_version(const std::string& program);

} // namespace doctor
