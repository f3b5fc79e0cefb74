#include "ctl/plan/domains.hpp"

#include "ctl/plan/forecast.hpp"
#include "ctl/plan/forecast_report.hpp"
#include "libvirt/wrapper.hpp"
#include "output/refusal.hpp"
#include "output/text.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <fmt/format.h>

namespace ctl {
namespace {

using config::Arguments;

Member member_of_start(const libvirt::Start& start, const Arguments& arguments) {
    Member member;
    member.name = start.name;
    member.uuid = start.uuid;
    member.is_wrapped = libvirt::is_wrapped(start.argv.front());
    const survey::Invocation invocation = invocation_of(start, arguments);
    member.request = invocation.request;
    member.request.socket = invocation.choices.socket;
    member.notes = caveats_about(start, member.request);
    return member;
}

Member member_of_domain(libvirt::Connection& connection, const libvirt::Domain& domain,
                        const Arguments& arguments) {
    Member member;
    try {
        member = member_of_start(connection.start_of(domain), arguments);
    } catch (const libvirt::Unreachable&) {
        throw;
    } catch (const prealloc::Error& error) { // one broken domain must not hide the others
        member.why_unknown = domain.is_running() ? "" : error.what();
    }
    member.name = domain.name;
    member.is_running = domain.is_running();
    member.is_wrapped =
        libvirt::is_wrapped(domain.is_running() ? domain.running_emulator : domain.emulator);
    member.notes.resize(domain.is_running() ? 0 : member.notes.size());
    return member;
}

std::vector<Member> members_of(const std::vector<DomainSource>& sources,
                               const Arguments& arguments) {
    libvirt::Connection connection(arguments.text("connect"), libvirt::Connection::Access::write);
    std::vector<Member> members;
    if (sources.empty()) {
        for (const libvirt::Domain& domain : connection.domains()) {
            members.push_back(member_of_domain(connection, domain, arguments));
        }
        return members;
    }
    const auto known = std::ranges::any_of(sources, &DomainSource::is_file)
                           ? connection.domains()
                           : std::vector<libvirt::Domain>{};
    std::set<std::string> seen; // libvirt runs only one domain of a name
    for (const DomainSource& source : sources) {
        Member member =
            source.is_file ? member_of_start(start_in_file(connection, source.text), arguments)
                           : member_of_domain(connection, connection.domains({source.text}).front(),
                                              arguments);
        if (const auto same = std::ranges::find(known, member.name, &libvirt::Domain::name);
            same != known.end() && same->is_running()) {
            member = member_of_domain(connection, *same, arguments);
        }
        if (seen.insert(member.name).second) {
            members.push_back(std::move(member));
        } else if (source.is_file) {
            throw config::UsageError(source.text + " has the name of another of these domains, " +
                                     member.name + "; rename one, or leave it out");
        }
    }
    return members;
}

} // namespace

config::Words caveats_about(const libvirt::Start& start, const survey::Request& request) {
    config::Words caveats;
    if (start.asks_numad) {
        caveats.emplace_back("numad chooses its nodes only as it starts, so it is planned as if it "
                             "could use any");
    }
    if (!libvirt::is_wrapped(start.argv.front()) && request.why_disabled.empty() &&
        request.settings.changes_the_guest()) {
        caveats.emplace_back("it is planned with settings that apply only once it is wrapped; use "
                             "'qemu-prealloc enable'");
    }
    return caveats;
}

int plan_domains(const std::vector<DomainSource>& sources, const Arguments& arguments) {
    const auto configuration = config::load_configuration(arguments.text("config"));
    configuration.require_correct();
    config::Choices checked; // a bad flag is refused even if every domain is running
    config::apply_flags(config::launch_options(), arguments, checked);
    std::ranges::for_each(configuration.warnings, output::say);

    const Forecast forecast =
        ctl::forecast(members_of(sources, arguments), config::socket_of(configuration, arguments),
                      prealloc::Sysroot(arguments.text("sysroot")));
    output::print(arguments.has("json") ? forecast_json(forecast) : forecast_text(forecast));
    if (const auto misfits = forecast.misfits()) {
        const bool lacks_some = std::ranges::any_of(forecast.members, [](const Member& member) {
            return !member.is_running && !member.admission;
        });
        output::say(fmt::format(
            "{} of {} {} not fit{}", misfits, output::count_of(forecast.members.size(), "domain"),
            misfits == 1 ? "does" : "do", lacks_some ? ", or cannot be planned" : ""));
        return output::status_refused;
    }
    return 0;
}

} // namespace ctl
