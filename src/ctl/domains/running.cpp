#include "ctl/domains/running.hpp"

#include "ctl/status/described_guest.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"
#include "survey/program.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace ctl {
namespace {

/// A PID goes first, as any guest can give itself a number for its name.
std::vector<qemu::Process> processes_called(const std::string& word) {
    std::vector<qemu::Process> named;
    for (const qemu::Process& process : qemu::find_processes({})) {
        if (std::to_string(process.pid) == word) {
            return {process};
        }
        if (!word.empty() &&
            (process.name == word || process.uuid() == prealloc::lower_case(word))) {
            named.push_back(process);
        }
    }
    return named;
}

/// The UUID of the domain that `word` stands for. Otherwise, `why_not` says why there is none.
std::optional<std::string> find_domain(const std::string& word,
                                       const std::vector<qemu::Process>& processes,
                                       const config::Arguments& arguments, std::string& why_not) {
    try {
        libvirt::Connection connection(arguments.text("connect"),
                                       libvirt::Connection::Access::write);
        for (const libvirt::DomainId& id : connection.ids()) {
            if (processes.size() == 1 && std::to_string(processes[0].pid) == word &&
                processes[0].uuid() == id.uuid) {
                return id.uuid;
            }
        }
        return connection.domains({word}).front().uuid;
    } catch (const prealloc::Error& error) {
        why_not = error.what();
        return std::nullopt;
    }
}

RunningQemu describe(const qemu::Process& process, config::Arguments arguments) {
    auto guest = status::guest_to_plan(prealloc::read_host(), process);
    if (!guest) {
        throw prealloc::Error(fmt::format(
            "cannot read the command line of PID {}: it has a mistake or a part that we "
            "do not know, or names a file of another user's; give the line after --",
            process.pid));
    }
    // Its own program may be anything, so it is never run. Ours of the same name stands for it.
    const std::string& program = process.argv.front();
    arguments.rest = status::memory_layout_line(qemu::is_named_like_qemu(program)
                                                    ? std::string(prealloc::base_name(program))
                                                    : survey::native_qemu_name(),
                                                *guest);
    return {process, std::move(*guest), survey::read_invocation(arguments)};
}

} // namespace

std::variant<NamedDomain, RunningQemu>
read_domain_or_running(const std::vector<DomainSource>& sources,
                       const config::Arguments& arguments) {
    if (sources.size() != 1 || sources.front().is_file || arguments.has("sysroot")) {
        return read_domain(sources, arguments);
    }
    const std::string& word = sources.front().text;
    const auto processes = processes_called(word);
    std::string why_no_domain;
    if (const auto uuid = find_domain(word, processes, arguments, why_no_domain)) {
        return read_domain({{false, *uuid}}, arguments);
    }
    if (processes.empty()) {
        throw config::UsageError(
            fmt::format("no running QEMU has the name or PID '{}', and {}", word, why_no_domain));
    }
    if (processes.size() > 1) {
        throw config::UsageError(
            fmt::format("{} running guests are called '{}'; give a PID, which 'qemu-prealloc "
                        "status' shows",
                        processes.size(), word));
    }
    return describe(processes.front(), arguments);
}

} // namespace ctl
