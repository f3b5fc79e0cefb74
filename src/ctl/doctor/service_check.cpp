#include "config/service_options.hpp"
#include "ctl/doctor/checks.hpp"
#include "libvirt/account.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "warm/client.hpp"

#include <fmt/core.h>
#include <fmt/format.h>
#include <grp.h>
#include <unistd.h>

namespace doctor {
namespace {

/// The group with the fewest rights that the user is in. On Debian, the primary group of libvirt's
/// user is kvm, which admits more users.
std::string group_for(const libvirt::Account& account) {
    const group* namesake = ::getgrnam(account.name.c_str());
    for (char** member = namesake != nullptr ? namesake->gr_mem : nullptr;
         member != nullptr && *member != nullptr; ++member) {
        if (*member == account.name) {
            return account.name;
        }
    }
    const group* own = ::getgrgid(account.gid);
    return own != nullptr ? own->gr_name : std::to_string(account.gid);
}

std::string how_to_admit(const libvirt::Account& account) {
    return fmt::format("set guest-group = \"{}\" under [service]", group_for(account));
}

bool admits_a_group(const config::Configuration& configuration) {
    config::ServiceSettings settings;
    config::apply_assignments(config::service_options(), configuration.service, settings);
    return !settings.group.empty() || !settings.guest_group.empty();
}

bool is_refusal(const prealloc::Error& error) {
    return error.code() == EACCES || prealloc::contains(error.what(), "may not use it");
}

/// The socket's mode is not the whole check, so the service itself is asked.
bool is_admitted(const libvirt::Account& account, const std::string& socket) {
    return libvirt::is_true_for(account, [&] {
        try {
            return warm::Client(socket).stock().has_value();
        } catch (const prealloc::Error& error) { // a slow answer is no refusal
            return !is_refusal(error);
        }
    });
}

} // namespace

Findings check_service(const CheckContext& context) {
    const auto account = libvirt::qemu_account(context.user);
    const bool is_another = account && ::geteuid() == 0 && account->uid != 0;
    try {
        const auto stock = warm::Client(context.socket).stock();
        if (!stock && context.configuration.keeps_any_warm()) {
            return {{"service", Level::warning,
                     "keep-warm is set, but the service is not running, so no start is warm",
                     Remedy{Cure::start_service}}};
        }
        if (!stock) {
            const bool would_bar =
                is_another && account->is_libvirts && !admits_a_group(context.configuration);
            return {
                {"service", Level::ok,
                 "not running, so no start is warm" +
                     (would_bar ? "; before libvirt's guests can use it, " + how_to_admit(*account)
                                : "")}};
        }
        if (is_another && !is_admitted(*account, context.socket)) {
            return {{"service",
                     Level::warning,
                     fmt::format("{} may not use the service{}; {}", account->name,
                                 account->is_libvirts ? ", so libvirt's guests start cold" : "",
                                 how_to_admit(*account)),
                     {Cure::admit_guests, {context.configuration.path}}}};
        }
        return {{"service", Level::ok,
                 fmt::format("answers at {}; files in stock: {}", context.socket, stock->size())}};
    } catch (const prealloc::Error& error) {
        const bool is_barred = ::geteuid() != 0 && is_refusal(error);
        return {{"service", Level::warning, error.what(),
                 Remedy{is_barred ? Cure::check_as_root : Cure::restart_service}}};
    }
}

} // namespace doctor
