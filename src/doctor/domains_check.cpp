#include "doctor/checks.hpp"
#include "libvirt/connection.hpp"
#include "libvirt/wrapper.hpp"
#include "prealloc/text.hpp"

#include <algorithm>

namespace doctor {

Findings check_domains(const CheckContext& context) {
    std::vector<libvirt::Domain> domains;
    try {
        domains = libvirt::list_domains(context.libvirt_uri);
    } catch (const prealloc::Error& error) { // a host need not have libvirt, unless one is named
        return {{"domains", context.libvirt_uri.empty() ? Level::ok : Level::warning,
                 std::string("not checked: ") + error.what()}};
    }
    std::vector<std::string> lacking;
    for (const libvirt::Domain& domain : domains) {
        if (domain.is_persistent() && domain.would_gain() &&
            !libvirt::is_wrapped(domain.emulator) &&
            context.configuration.choices_for(domain.name).enabled) {
            lacking.push_back(domain.name);
        }
    }
    if (lacking.empty()) {
        return {{"domains", Level::ok, "no domain that would gain from the wrapper lacks it"}};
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
    return {{"domains", Level::warning,
             "these zero their memory as they start, and lack the wrapper: " +
                 prealloc::join(lacking, ", "),
             enable}};
}

} // namespace doctor
