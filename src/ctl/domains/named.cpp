#include "ctl/domains/named.hpp"

#include "config/file_text.hpp"
#include "libvirt/limits.hpp"

#include <algorithm>

namespace ctl {

using config::Arguments;
using config::UsageError;

std::vector<DomainSource> domain_sources(const Arguments& arguments) {
    const bool names_any = arguments.has("domain") || arguments.has("xml");
    if (!names_any && !arguments.has("all")) {
        if (arguments.has("connect")) {
            throw UsageError("--connect is for a libvirt domain; name one with --domain or --xml");
        }
        return {};
    }
    if (!arguments.rest.empty()) {
        throw UsageError("unexpected '" + arguments.rest[0] +
                         "'; give either domains, each after its own --domain, or a command line");
    }
    if (names_any && arguments.has("all")) {
        throw UsageError("give either --all, or --domain and --xml");
    }
    std::vector<DomainSource> sources;
    for (const auto& [flag, value] : arguments.given) {
        if (flag == "domain" || flag == "xml") {
            sources.push_back({flag == "xml", value});
        }
    }
    return sources;
}

libvirt::Start start_in_file(libvirt::Connection& connection, const std::string& path) {
    const std::string remedy = "; --xml takes a file such as 'virsh dumpxml' writes";
    std::string xml;
    try {
        xml = config::file_text(path);
    } catch (const prealloc::Error& error) {
        throw UsageError(error.what() + (error.code() != 0 ? remedy : ""));
    }
    try {
        return connection.start_of_xml(xml);
    } catch (const libvirt::Unreachable&) {
        throw;
    } catch (const prealloc::Error& error) {
        throw UsageError(path + ": " + error.what() + remedy);
    }
}

survey::Invocation invocation_of(const libvirt::Start& start, Arguments arguments) {
    arguments.rest = start.argv;
    survey::Invocation invocation = survey::read_invocation(arguments);
    invocation.choices.settings.is_forecast = true;
    invocation.choices.settings.domain = libvirt::limits_of(start);
    invocation.request.settings = invocation.choices.settings;
    return invocation;
}

NamedDomain read_domain(const std::vector<DomainSource>& sources, const Arguments& arguments) {
    if (sources.size() != 1) {
        throw UsageError("this command takes one --domain or --xml; run it once for each");
    }
    const DomainSource& source = sources.front();
    libvirt::Connection connection(arguments.text("connect"), libvirt::Connection::Access::write);
    NamedDomain named;
    if (source.is_file) {
        named.start = start_in_file(connection, source.text);
        named.is_running = std::ranges::any_of(connection.domains(), [&](const auto& domain) {
            return domain.uuid == named.start.uuid && domain.is_running();
        });
    } else {
        const libvirt::Domain domain = connection.domains({source.text}).front();
        named.is_running = domain.is_running();
        try {
            named.start = connection.start_of(domain);
        } catch (const libvirt::Unreachable&) {
            throw;
        } catch (const prealloc::Error& error) {
            throw UsageError(domain.name + ": " + error.what() +
                             "; mend that on the host, or in the domain with 'virsh edit'");
        }
    }
    named.invocation = invocation_of(named.start, arguments);
    return named;
}

} // namespace ctl
