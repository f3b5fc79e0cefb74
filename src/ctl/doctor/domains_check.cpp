#include "ctl/doctor/checks.hpp"
#include "libvirt/wrapper.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/processes.hpp"

#include <algorithm>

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
    if (!context.libvirt) {
        return context.why_no_libvirt.empty()
                   ? Findings{}
                   : Findings{
                         {"domains", Level::warning, "not checked: " + context.why_no_libvirt}};
    }
    Findings findings;
    find_unwrapped(context, domains, findings);
    find_idle_sections(context, domains, findings);
    if (findings.empty()) {
        findings.emplace_back("domains", Level::ok,
                              "no domain that would gain from the wrapper lacks it");
    }
    return findings;
}

} // namespace doctor
