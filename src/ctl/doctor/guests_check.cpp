// doctor has no model of devices, page sizes or pins. It plans each domain and each other running
// guest, as `plan` would, and passes on the warnings that are about those things.
#include "ctl/doctor/checks.hpp"
#include "ctl/plan/preview.hpp"
#include "ctl/status/described_guest.hpp"
#include "ctl/status/findings.hpp"
#include "ctl/status/wrapped.hpp"
#include "libvirt/limits.hpp"
#include "prealloc/system/text.hpp"
#include "survey/program.hpp"
#include "survey/reading.hpp"
#include "survey/survey.hpp"

#include <algorithm>

namespace doctor {
namespace {

/// The check that a kind of notice is shown under; empty if it is left to `plan`.
std::string check_of(plan::Kind kind) {
    const std::map<plan::Kind, std::string> checks{{plan::Kind::small_pages, "page-sizes"},
                                                   {plan::Kind::device_apart, "devices"},
                                                   {plan::Kind::vcpus_apart, "domains"},
                                                   {plan::Kind::ordinary_memory_short, "memory"}};
    return checks.contains(kind) ? checks.at(kind) : "";
}

/// `apart` is what the kernel shows of a running guest's devices, which the plan may not foresee.
void pass_on(const plan::Plan& plan, const std::string& guest, const std::optional<Remedy>& edit,
             const Findings& apart, Findings& findings) {
    bool is_apart = false;
    for (const plan::Notices* notices : {&plan.problems, &plan.warnings}) {
        for (const plan::Notice& notice : *notices) {
            if (const std::string check = check_of(notice.kind); !check.empty()) {
                findings.emplace_back(check, guest, notice, edit);
            }
            is_apart = is_apart || notice.kind == plan::Kind::device_apart;
        }
    }
    if (!is_apart) {
        findings.insert(findings.end(), apart.begin(), apart.end());
    }
    if (!is_apart && apart.empty()) {
        for (const plan::DeviceSite& device : plan.devices) {
            findings.emplace_back("devices", Level::ok, guest + ": " + device.text());
        }
    }
}

plan::Settings settings_of(const CheckContext& context, const std::string& guest) {
    const config::Choices choices = context.configuration.choices_for(guest);
    plan::Settings settings = choices.enabled ? choices.settings : ctl::plain_qemu_settings({});
    settings.is_forecast = true;
    return settings;
}

plan::Plan plan_of(const CheckContext& context, const libvirt::Domain& domain,
                   survey::ServiceSession& service) {
    const libvirt::Start start = context.libvirt->start_of(domain);
    plan::Settings settings = settings_of(context, domain.name);
    settings.domain = libvirt::limits_of(start);
    const qemu::Guest guest = survey::read_guest_or_explain(start.argv);
    return domain.is_running()
               ? ctl::preview_restart(guest, settings, "", ctl::process_of(domain.uuid), service)
               : survey::Survey::take(guest, settings, "", &service).make_plan();
}

/// Returns how many were planned.
std::size_t examine_domains(const CheckContext& context, survey::ServiceSession& service,
                            Findings& findings) {
    if (!context.may_plan_domains && !context.domains.empty()) {
        findings.emplace_back("guests", Level::warning,
                              "the domains' memory and devices are not checked: " +
                                  context.why_no_libvirt,
                              Remedy{Cure::check_as_root});
        return 0;
    }
    std::size_t planned = 0;
    for (const libvirt::Domain& domain : context.domains) {
        const Remedy edit{Cure::edit_domain, {domain.name}};
        try {
            pass_on(plan_of(context, domain, service), domain.name, edit, {}, findings);
            ++planned;
        } catch (const libvirt::Unreachable& error) {
            findings.emplace_back("guests", Level::warning, error.what());
            break;
        } catch (const prealloc::Error& error) {
            findings.emplace_back("guests", Level::warning,
                                  domain.name + " cannot be planned: " + error.what(), edit);
        }
    }
    return planned;
}

Findings remote_devices_of(const prealloc::Host& host, const status::RunningGuest& guest) {
    Findings findings;
    for (const status::Finding& found : status::find_misplacements(host, {guest})) {
        if (found.kind == "remote-device") {
            findings.emplace_back("devices", Level::warning, found.message);
        }
    }
    return findings;
}

/// Those that are not domains of our libvirt. Returns how many were planned.
std::size_t examine_other_guests(const CheckContext& context, survey::ServiceSession& service,
                                 Findings& findings) {
    std::vector<qemu::Process> processes = qemu::find_processes({});
    std::erase_if(processes, [&](const qemu::Process& process) {
        return std::ranges::any_of(context.domains, [&](const libvirt::Domain& domain) {
            return domain.is_running() && process.uuid() == domain.uuid;
        });
    });
    const auto running = status::examine_with_records(processes);
    std::size_t planned = 0;
    std::vector<std::string> unwrapped;
    for (std::size_t index = 0; index < processes.size(); ++index) {
        const status::RunningGuest& seen = running[index];
        try {
            const auto guest = status::guest_to_plan(context.host, processes[index]);
            if (!guest) {
                continue;
            }
            const plan::Plan plan = ctl::preview_restart(*guest, settings_of(context, seen.name),
                                                         "", processes[index], service);
            pass_on(plan, seen.label(), {}, remote_devices_of(context.host, seen), findings);
            ++planned;
            const bool would_gain = std::ranges::any_of(
                plan.backends, [](const auto& item) { return item.action != plan::Action::leave; });
            // Without a journal, only a user who sees its pages would see our traces too.
            const bool is_hidden = !seen.pages && !seen.may_be_arriving;
            if (would_gain && !seen.is_wrapped.value_or(is_hidden) &&
                context.configuration.choices_for(seen.name).enabled) {
                unwrapped.push_back(seen.label());
            }
        } catch (const prealloc::Error&) { // it has just ended, or /sys is masked here
        }
    }
    if (!unwrapped.empty()) {
        findings.emplace_back("guests", Level::warning,
                              "these would be filled by the launcher, and run without it: " +
                                  prealloc::join(unwrapped, ", ") +
                                  "; have their manager run the link of QEMU's name in " +
                                  survey::own_directory() +
                                  ", or put qemu-prealloc in front of QEMU");
    }
    return planned;
}

} // namespace

Findings check_guests(const CheckContext& context) {
    Findings findings;
    survey::ServiceSession service(context.socket);
    std::size_t planned = examine_domains(context, service, findings);
    planned += examine_other_guests(context, service, findings);
    if (planned > 0 && std::ranges::count(findings, "page-sizes", &Finding::check) == 0) {
        findings.emplace_back("page-sizes", Level::ok, "no large guest is kept on small pages");
    }
    return findings;
}

} // namespace doctor
