#include "config/service_options.hpp"
#include "ctl/doctor/checks.hpp"
#include "libvirt/account.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "warm/channel.hpp"
#include "warm/protocol.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/core.h>
#include <fmt/format.h>

#include "libvirt/selinux.hpp"
namespace doctor {
namespace {

namespace selinux = libvirt::selinux;

using selinux::launcher_type;
constexpr const char* service_type = "qemu_prealloc_t";

std::vector<std::pair<std::string, std::string>> wanted_types(const CheckContext& context,
                                                              const std::string& prefix) {
    const std::string state = config::ServiceSettings().state_directory;
    return {
        {context.launcher, launcher_type},
        {prefix + "/libexec/qemu-prealloc/qemu-prealloc-service", "qemu_prealloc_service_exec_t"},
        {prefix + "/libexec/qemu-prealloc/qemu-prealloc-ctl", "qemu_prealloc_ctl_exec_t"},
        {"/etc/qemu-prealloc", "etc_t"},
        {"/etc/qemu-prealloc/config.toml", "etc_t"},
        {state, "qemu_prealloc_var_lib_t"},
        {state + "/layouts.json", "qemu_prealloc_var_lib_t"},
        {prealloc::parent_directory(warm::default_socket), "qemu_prealloc_runtime_t"},
        {warm::default_socket, "qemu_prealloc_runtime_t"}};
}

/// The socket outlasts a restart of the unit, so the process that made it may be long gone.
Remedy remedy_for_service(int socket) {
    const ucred maker = warm::credentials_of_peer(socket).value_or(ucred{});
    const auto about = [&](const char* file) {
        return prealloc::Sysroot().text_or_empty(fmt::format("/proc/{}/{}", maker.pid, file));
    };
    const bool is_outside_unit = about("comm").starts_with("qemu-prealloc") &&
                                 !prealloc::contains(about("cgroup"), "/qemu-prealloc.service");
    return is_outside_unit ? Remedy{Cure::replace_service, {std::to_string(maker.pid)}}
                           : Remedy{Cure::start_service_afresh};
}

/// The socket that listens has the type of the process that made it.
Findings check_domain_of_service(const std::string& socket) {
    try {
        const auto channel = warm::Channel::connect(socket, std::chrono::milliseconds(500));
        if (const auto label = selinux::label_of_peer(channel.descriptor());
            label && label->type != service_type) {
            return {{"selinux", Level::warning,
                     fmt::format("the service runs as {}, not {}, so it is not confined, and "
                                 "libvirt's guests cannot have the pages that it holds",
                                 label->type, service_type),
                     remedy_for_service(channel.descriptor())}};
        }
    } catch (const prealloc::Error&) { // the check of the service says why
    }
    return {};
}

Findings check_module_and_labels(const CheckContext& context, Level level) {
    const std::string prefix =
        prealloc::parent_directory(prealloc::parent_directory(context.launcher));
    if (prefix != "/usr" && prefix != "/usr/local") {
        return {{"selinux", Level::warning,
                 fmt::format("the policy module has no label for {}, so libvirt's guests may not "
                             "run it; install qemu-prealloc under /usr or /usr/local",
                             context.launcher)}};
    }
    Findings findings;
    const bool is_loaded = selinux::is_valid({"system_u", "object_r", launcher_type, "s0"});
    if (!is_loaded) {
        findings.push_back(
            {"selinux", level,
             "the policy module is not loaded, so libvirt's guests may not run the launcher",
             Remedy{Cure::load_policy_module, {prefix}}});
    }
    for (const auto& [path, type] : wanted_types(context, prefix)) {
        if (const auto label = selinux::label_of_file(path); label && label->type != type) {
            findings.push_back({"selinux", level,
                                fmt::format("{} is labelled {}, not {}", path, label->type, type),
                                Remedy{Cure::restore_label, {path}}});
        }
    }
    std::ranges::copy(check_domain_of_service(context.socket), std::back_inserter(findings));
    if (findings.empty()) {
        findings.push_back(
            {"selinux", Level::ok, "the policy module is loaded, and the labels are right"});
    }
    return findings;
}

} // namespace

Findings check_selinux(const CheckContext& context) {
    if (!selinux::is_enabled()) {
        return {{"selinux", Level::ok, "SELinux is off"}};
    }
    const auto account = libvirt::qemu_account(context.user);
    const bool stops_guests = selinux::is_enforcing() && account && account->is_libvirts;
    try {
        return check_module_and_labels(context, stops_guests ? Level::problem : Level::warning);
    } catch (const prealloc::Error& error) {
        return {{"selinux", Level::warning, error.what(), Remedy{Cure::check_as_root}}};
    }
}

} // namespace doctor
