#include "ctl/doctor/checks.hpp"
#include "libvirt/limits.hpp"
#include "libvirt/wrapper.hpp"
#include "plan/distance.hpp"
#include "plan/steps.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/processes.hpp"
#include "survey/device_sites.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace doctor {
namespace {

void find_idle_sections(const CheckContext& context, const std::vector<libvirt::Domain>& domains,
                        Findings& findings) {
    std::vector<std::string> names;
    std::ranges::transform(domains, std::back_inserter(names), &libvirt::Domain::name);
    std::ranges::transform(qemu::find_processes({}), std::back_inserter(names),
                           &qemu::Process::name);
    for (const config::GuestSection& section : context.configuration.guests) {
        if (std::ranges::none_of(names, [&](const auto& name) { return section.matches(name); })) {
            findings.emplace_back("domains", Level::warning,
                                  "[guest.\"" + section.pattern +
                                      "\"] matches no domain and no running guest",
                                  Remedy{Cure::edit_configuration, {context.configuration.path}});
        }
    }
}

prealloc::IdSet union_of(const std::vector<std::string>& sets) {
    prealloc::IdSet ids;
    for (const std::string& text : sets) {
        ids |= libvirt::parse_set(text);
    }
    return ids;
}

Findings find_devices(const CheckContext& context, const libvirt::Domain& domain) {
    Findings findings;
    qemu::Devices devices;
    for (const std::string& path : domain.devices) {
        devices.passed_through.push_back({path, {}});
    }
    const auto sites = survey::sites_of({}, devices);
    const prealloc::IdSet configured =
        context.configuration.choices_for(domain.name).settings.host_nodes;
    const plan::Whereabouts guest{0,
                                  domain.has_numatune ? union_of(domain.memory_nodes) : configured,
                                  union_of(domain.pinned_cpus)};
    for (const plan::DeviceSite& site : sites) {
        const auto notices = plan::distance_notices(context.host, {site}, {guest}, true);
        const auto* notice = notices.empty() ? nullptr : notices.data();
        findings.push_back(
            notice ? Finding("devices", Level::warning, domain.name + ": " + notice->line(),
                             Remedy{Cure::edit_domain, {domain.name}})
                   : Finding("devices", Level::ok, domain.name + ": " + site.text()));
    }
    return findings;
}

void find_unwrapped(const CheckContext& context, const std::vector<libvirt::Domain>& domains,
                    Findings& findings) {
    std::vector<std::string> lacking;
    for (const libvirt::Domain& domain : domains) {
        const auto choices = context.configuration.choices_for(domain.name);
        if (domain.is_persistent() && !libvirt::is_wrapped(domain.emulator) && choices.enabled &&
            (domain.would_gain() || choices.settings.always_preallocates)) {
            lacking.push_back(domain.name);
        }
    }
    if (lacking.empty()) {
        return;
    }
    Remedy enable{Cure::enable_domains};
    if (!context.libvirt_uri.empty()) {
        enable.more = {"--connect", context.libvirt_uri};
    }
    if (std::any_of(lacking.begin(), lacking.end(),
                    [](const std::string& name) { return name.starts_with('-'); })) {
        enable.more.emplace_back("--");
    }
    enable.more.insert(enable.more.end(), lacking.begin(), lacking.end());
    findings.emplace_back("domains", Level::warning,
                          "these are to have their memory as they start, and lack the wrapper: " +
                              prealloc::join(lacking, ", "),
                          enable);
}

} // namespace

Findings check_domains(const CheckContext& context) {
    const std::vector<libvirt::Domain>& domains = context.domains;
    if (!context.why_no_domains.empty()) { // a host need not have libvirt, unless one is named
        return {{"domains", context.libvirt_uri.empty() ? Level::ok : Level::warning,
                 "not checked: " + context.why_no_domains}};
    }
    Findings findings;
    find_unwrapped(context, domains, findings);
    find_idle_sections(context, domains, findings);
    Findings devices;
    for (const libvirt::Domain& domain : domains) {
        const Findings own = find_devices(context, domain);

        devices.insert(devices.end(), own.begin(), own.end());
    }
    if (findings.empty()) {
        findings.emplace_back("domains", Level::ok,
                              "no domain that would gain from the wrapper lacks it");
    }
    findings.insert(findings.end(), devices.begin(), devices.end());
    return findings;
}

} // namespace doctor
