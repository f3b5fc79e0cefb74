#include "ctl/enable/rollout.hpp"

#include "ctl/enable/originals.hpp"
#include "libvirt/wrapper.hpp"
#include "prealloc/system/text.hpp"
#include "survey/program.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

#include "libvirt/selinux.hpp"
namespace ctl {
namespace {

using libvirt::Connection;
using libvirt::Copy;
using libvirt::Domain;
using libvirt::is_wrapped;

class LeftAlone : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

class Switcher {
public:
    Switcher(Connection& connection, const Domain& domain, const Rollout& rollout)
        : connection_(connection), domain_(domain), rollout_(rollout) {}

    Switch run(Copy copy, const std::string& from) {
        using Result = Switch::Result;
        if (rollout_.wraps && is_wrapped(from) && !survey::is_launcher(from)) {
            return {copy, Result::failed, from, "",
                    "its wrapper " + from + " is gone; run 'disable' first"};
        }
        if (is_wrapped(from) == rollout_.wraps) {
            return {copy, Result::as_wanted, from};
        }
        try {
            const std::string to =
                rollout_.wraps ? wrapper_in_place_of(copy, from) : original_behind(copy, from);
            if (!rollout_.is_dry_run) {
                if (rollout_.wraps && may_note_originals()) {
                    note_original(domain_, copy, from);
                }
                connection_.set_emulator(domain_, copy, from, to);
            }
            return {copy, Result::changed, from, to};
        } catch (const LeftAlone& reason) {
            return {copy, Result::left_alone, from, "", reason.what()};
        } catch (const libvirt::Unreachable&) {
            throw;
        } catch (const prealloc::Error& error) {
            return {copy, Result::failed, from, "", error.what()};
        }
    }

private:
    /// The wrapper gets libvirt's PATH and the domain's <qemu:env>, not ours.
    std::string qemu_behind(const std::string& link) {
        Environment environment{{"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}};
        try {
            environment = connection_.start_of(domain_).environment;
        } catch (const libvirt::Unreachable&) {
            throw;
        } catch (const prealloc::Error& error) { // `disable` must work even if the emulator is gone
            if (rollout_.wraps) {
                throw LeftAlone(std::string("it is not known which QEMU the wrapper would run: ") +
                                error.what());
            }
        }
        try {
            return rollout_.real_qemu(link, environment);
        } catch (const std::runtime_error& error) {
            throw LeftAlone(error.what());
        }
    }

    std::string wrapper_in_place_of(Copy copy, const std::string& emulator) {
        std::string link = libvirt::wrapper_for(emulator);
        if (!survey::is_launcher(link)) {
            throw LeftAlone(fmt::format(
                "there is no wrapper {} for {}; install qemu-prealloc, or give the domain a QEMU "
                "with one of the names in that directory",
                link, emulator));
        }
        if (libvirt::selinux::bars_from_guests(link)) {
            throw LeftAlone("SELinux would not let it run the wrapper; run the commands that "
                            "'qemu-prealloc doctor' prints");
        }
        const std::string real = qemu_behind(link);
        if (std::error_code absent; !std::filesystem::equivalent(real, emulator, absent)) {
            throw LeftAlone(fmt::format("the wrapper would run {}, not {}; name that with the key "
                                        "'qemu' in the configuration, which holds for all domains",
                                        real, emulator));
        }
        const std::string noted = note_for(copy, link);
        if (!may_note_originals() && (noted.empty() ? real : noted) != emulator) {
            throw LeftAlone(fmt::format(
                "only root can note that 'disable' is to restore {}; run this as root", emulator));
        }
        return link;
    }

    std::string original_behind(Copy copy, const std::string& link) {
        if (!libvirt::is_wrapper_link(link)) {
            throw LeftAlone(link + " leads to the launcher, but is not one of its wrapper links; "
                                   "restore that file, or use 'virsh edit'");
        }
        const std::string noted = note_for(copy, link);
        return noted.empty() ? qemu_behind(link) : noted;
    }

    /// The emulator that `enable` replaced; empty if that is no QEMU any more. A managed save that
    /// was made since `enable` has no note of its own.
    [[nodiscard]] std::string note_for(Copy copy, const std::string& link) const {
        for (const Copy source : {copy, Copy::definition}) {
            if (std::string noted = noted_original(domain_, source);
                prealloc::base_name(noted) == prealloc::base_name(link) &&
                ::access(noted.c_str(), F_OK) == 0 && !is_wrapped(noted)) {
                return noted;
            }
        }
        return {};
    }

    Connection& connection_;
    const Domain& domain_;
    const Rollout& rollout_;
};

bool is_done(const Switch& each) {
    return each.result == Switch::Result::changed || each.result == Switch::Result::as_wanted;
}

} // namespace

Switched switch_emulator(Connection& connection, const Domain& domain, const Rollout& rollout) {
    Switched switched;
    if (!domain.is_persistent()) {
        return switched;
    }
    Switcher switcher(connection, domain, rollout);
    switched.switches.push_back(switcher.run(Copy::definition, domain.emulator));
    if (!domain.unreadable_save.empty()) {
        switched.switches.push_back(
            {Copy::managed_save, Switch::Result::failed, "", "", domain.unreadable_save});
    } else if (!domain.saved_emulator.empty()) {
        switched.switches.push_back(switcher.run(Copy::managed_save, domain.saved_emulator));
    }
    if (!is_done(switched.switches.front())) {
        return switched;
    }
    switched.needs_restart =
        domain.is_running() && is_wrapped(domain.running_emulator) != rollout.wraps;
    for (const auto& [name, emulator] : connection.snapshots(domain)) {
        if (!emulator.empty() && is_wrapped(emulator) != rollout.wraps) {
            switched.snapshots.push_back(name);
        }
    }
    // A running guest or a snapshot can bring the wrapper back, for another `disable` to take out.
    if (!rollout.wraps && !rollout.is_dry_run && !switched.needs_restart &&
        switched.snapshots.empty() && std::ranges::all_of(switched.switches, is_done)) {
        forget_originals(domain);
    }
    return switched;
}

} // namespace ctl
