#include "ctl/enable/command.hpp"

#include "config/arguments.hpp"
#include "ctl/domains/named.hpp"
#include "ctl/enable/rollout_report.hpp"
#include "output/refusal.hpp"
#include "output/text.hpp"
#include "prealloc/system/sizes.hpp"
#include "warm/client.hpp"

#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>
#include <fmt/format.h>

namespace ctl {
namespace {

using config::Words;

std::string qemu_in_environment(const std::string& link, const Environment& environment) {
    for (const char* name : {"PATH", "QEMU_PREALLOC_CONFIG"}) {
        if (const auto found = environment.find(name); found != environment.end()) {
            ::setenv(name, found->second.c_str(), 1);
        } else {
            ::unsetenv(name);
        }
    }
    return survey::real_qemu(config::load_configuration(), link, true);
}

/// `enable --all` may leave a domain alone for a reason. After `disable`, one would be stranded.
bool has_failed(const Switched& switched, bool was_named, bool wraps) {
    using Result = Switch::Result;
    return (was_named && switched.switches.empty()) ||
           std::ranges::any_of(switched.switches, [&](const Switch& each) {
               return each.result == Result::failed ||
                      ((was_named || !wraps) && each.result == Result::left_alone);
           });
}

/// Plain QEMU cannot take it, and would find its pages gone.
void give_back_stock(const std::string& domain, const std::string& socket) {
    try {
        warm::Client client(socket);
        if (std::ranges::count(client.stock().value_or(std::vector<warm::StockEntry>{}), domain,
                               &warm::StockEntry::guest) > 0) {
            output::print(fmt::format("{}: gave back {} of stock\n", output::printable(domain),
                                      prealloc::format_size(client.drain(domain, {}))));
        }
    } catch (const prealloc::Error& error) {
        output::say(domain + ": the service may still hold stock for it: " + error.what());
    }
}

int switch_emulators(const std::string& command, const std::string& summary, bool wraps,
                     const Words& words) {
    const config::Syntax syntax{command + " [OPTIONS] (--all | [--] DOMAIN...)",
                                summary,
                                {{"all", "", "every domain"},
                                 {"dry-run", "", "say what would change, and change nothing"},
                                 connect_flag},
                                config::Syntax::Rest::names};
    const auto arguments = config::parse_arguments(syntax, words);
    if (!arguments) {
        return 0;
    }
    const bool are_named = !arguments->rest.empty();
    if (are_named == arguments->has("all")) {
        throw config::UsageError("give either the names of domains, or --all");
    }
    const Rollout rollout{wraps, arguments->has("dry-run"), qemu_in_environment};
    libvirt::Connection connection(arguments->text("connect"), libvirt::Connection::Access::write);
    const auto domains = are_named ? connection.domains(arguments->rest) : connection.domains();
    const std::string socket = config::socket_of(config::load_configuration(), *arguments);
    std::size_t failures = 0;
    for (const libvirt::Domain& domain : domains) {
        const Switched switched = switch_emulator(connection, domain, rollout);
        output::print(rollout_text(domain, switched, rollout));
        if (!wraps && !rollout.is_dry_run && !has_failed(switched, are_named, wraps)) {
            give_back_stock(domain.name, socket);
        }
        failures += has_failed(switched, are_named, wraps) ? 1 : 0;
    }
    if (domains.empty()) {
        output::print("libvirt has no domains.\n");
    } else if (!wraps) {
        output::print("libvirt does not list files made by 'virsh save'; change any that name the "
                      "wrapper with 'virsh save-image-edit'.\n");
    }
    if (failures > 0) {
        output::say(fmt::format("cannot {} {} of {}; mend what is listed, and run this again",
                                command, failures, output::count_of(domains.size(), "domain")));
    }
    return failures > 0 ? output::status_refused : 0;
}

} // namespace

int enable_command(const Words& words) {
    return switch_emulators(
        "enable",
        "Point the <emulator> of libvirt domains, and of their managed saves, at the wrapper.",
        true, words);
}

int disable_command(const Words& words) {
    return switch_emulators(
        "disable", "Give libvirt domains, and their managed saves, their own <emulator> back.",
        false, words);
}

} // namespace ctl
