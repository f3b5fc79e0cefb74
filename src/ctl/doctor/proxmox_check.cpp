// Before Proxmox runs QEMU, it compares each node's free_hugepages with the guest's needs. It tries
// to add what is missing, and fails the start if it cannot. Stock is not free, and the launcher,
// which would make it give way, has not run yet.
#include "ctl/doctor/checks.hpp"
#include "prealloc/system/error.hpp"
#include "warm/client.hpp"

#include <unistd.h>

#include <algorithm>

namespace doctor {
namespace {

constexpr const char* proxmox_module = "/usr/share/perl5/PVE/QemuServer.pm";

bool keeps_a_guest_warm(const config::Configuration& configuration) {
    const auto keeps = [&](const config::GuestSection& section) {
        const config::Choices choices = configuration.choices_for(section.pattern);
        return choices.settings.keep_warm && choices.enabled && choices.settings.handover;
    };
    return keeps({}) ||
           std::any_of(configuration.guests.begin(), configuration.guests.end(), keeps);
}

} // namespace

Findings check_proxmox(const CheckContext& context) {
    if (::access(proxmox_module, F_OK) != 0) {
        return {};
    }
    std::optional<std::vector<warm::StockEntry>> stock;
    try {
        stock = warm::Client(context.socket).stock();
    } catch (const prealloc::Error&) { // the check of the service says so
        return {};
    }
    const std::string danger =
        "Proxmox counts stock as used, so its own check of the pool can fail a guest's start";
    if (stock && keeps_a_guest_warm(context.configuration)) {
        return {{"proxmox", Level::warning, danger + "; turn keep-warm off",
                 Remedy{Cure::stop_keeping_warm, {context.configuration.path, context.socket}}}};
    }
    if (stock && !stock->empty()) {
        return {{"proxmox", Level::warning, danger + "; give the stock back",
                 Remedy{Cure::drain_stock, {context.socket}}}};
    }
    return {
        {"proxmox", Level::ok, "no stock stands in the way of Proxmox's own check of the pool"}};
}

} // namespace doctor
