// The launcher leaves no mark on QEMU for its own sake. So a wrapped guest is known by what the
// launch had to change anyway, by the wrapper's name as its first argument, or by its record.
#include "ctl/status/wrapped.hpp"

#include "ctl/history/journal.hpp"
#include "prealloc/host/mounts.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"
#include "report/journal_socket.hpp"
#include "survey/program.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace status {
namespace {

using history::Starts;
using prealloc::Sysroot;

bool has_our_file(const Sysroot& root, int pid) {
    const std::string folder = fmt::format("/proc/{}/fd", pid);
    try {
        const auto fds = root.numbered(folder, "");
        return std::any_of(fds.begin(), fds.end(), [&](auto fd) {
            std::error_code closed;
            return std::filesystem::read_symlink(root.path(fmt::format("{}/{}", folder, fd)),
                                                 closed)
                .string()
                .starts_with("/memfd:qemu-prealloc");
        });
    } catch (const prealloc::Error&) { // another user's
        return false;
    }
}

/// Telling may take opening the file, so of another user's paths only the system's are tried.
bool is_run_as_wrapper(const Sysroot& root, const qemu::Process& process) {
    const std::string& program = process.argv[0];
    const auto owner =
        prealloc::ProcessStatus(prealloc::process_directory(process.pid), root).numbers("Uid");
    const bool is_ours = !root.is_live() || (!owner.empty() && owner.front() == ::geteuid());
    const bool is_the_systems =
        (program.starts_with("/usr/") || prealloc::is_within(program, survey::own_directory())) &&
        !prealloc::contains(program, "/..");
    return program.starts_with('/') && (is_ours || is_the_systems) &&
           survey::is_launcher(root.path(program));
}

bool has_traces(const Sysroot& root, const qemu::Process& process) {
    const auto is_our_object = [](const std::string& word) {
        return prealloc::contains(word, "thread-context,id=qemu-prealloc-");
    };
    return is_run_as_wrapper(root, process) ||
           std::any_of(process.argv.begin(), process.argv.end(), is_our_object) ||
           has_our_file(root, process.pid);
}

/// When the process began, in microseconds of uptime, rounded down to a clock tick.
std::optional<std::uint64_t> birth_of(const Sysroot& root, int pid) {
    const std::string stat = root.text_or_empty(fmt::format("/proc/{}/stat", pid));
    constexpr std::size_t start_time = 19;
    const auto ticks = prealloc::stat_number(stat, start_time);
    return ticks ? std::optional(*ticks * 1000000 / ::sysconf(_SC_CLK_TCK)) : std::nullopt;
}

const report::StartRecord* record_of(const Sysroot& root, const qemu::Process& process,
                                     std::uint64_t birth, const Starts& starts) {
    constexpr std::uint64_t tick = 10000;
    constexpr std::uint64_t time_to_daemonize = 5000000;
    const auto owner =
        prealloc::ProcessStatus(prealloc::process_directory(process.pid), root).number("Uid");
    const std::string fingerprint = report::fingerprint_of(process.argv);
    const bool daemonizes = std::any_of(process.argv.begin(), process.argv.end(), [](auto& word) {
        return word == "-daemonize" || word == "--daemonize";
    });
    const auto is_its = [&](const report::StartRecord& start) {
        if (start.kind == report::StartKind::refused || (start.uid != 0 && start.uid != owner)) {
            return false;
        }
        const bool is_same_line = start.fingerprint == fingerprint;
        if (daemonizes && is_same_line && start.began < birth + tick) { // it has another PID now
            return start.uptime + time_to_daemonize > birth;
        }
        // An earlier process may have had the PID.
        return start.began >= birth &&
               (start.pid == process.pid || (is_same_line && start.launcher_pid == process.pid));
    };
    const auto found = std::find_if(starts.rbegin(), starts.rend(), is_its);
    if (found == starts.rend()) {
        return nullptr;
    }
    // The companion sends the record with the time, and so under another PID.
    const auto timed = std::ranges::find_if(starts, [&](const report::StartRecord& start) {
        return start.ready_microseconds && start.began == found->began && start.uid == found->uid;
    });
    return timed != starts.end() ? &*timed : &*found;
}

Starts starts_of(const std::vector<qemu::Process>& processes) {
    constexpr std::size_t most = 10000;
    // By line and by PID, as a script in QEMU's place may change the line.
    std::array<std::vector<std::string>, 3> searches;
    for (const qemu::Process& process : processes) {
        searches[0].push_back(report::fingerprint_match(process.argv));
        searches[1].push_back(report::launcher_match(process.pid));
        searches[2].push_back(fmt::format("_PID={}", process.pid));
    }
    history::Starts starts;
    for (std::vector<std::string>& matches : searches) {
        matches.push_back(history::this_boot());
        std::ranges::move(history::read_starts(matches, most), std::back_inserter(starts));
    }
    return starts;
}

bool reaches_back_to(const history::Reach& reach, std::uint64_t birth) {
    const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
        std::chrono::system_clock::now().time_since_epoch());
    return reach.obstacle.empty() &&
           reach.oldest + report::uptime_now() <= static_cast<std::uint64_t>(now.count()) + birth;
}

} // namespace

void find_wrapped(const Sysroot& root, const std::vector<qemu::Process>& processes,
                  const std::optional<history::Reach>& reach, std::vector<RunningGuest>& guests) {
    Starts starts;
    bool has_asked = false;
    try {
        has_asked = reach && !processes.empty();
        starts = has_asked ? starts_of(processes) : starts;
    } catch (const prealloc::Error&) { // then only the process itself can tell
        has_asked = false;
    }
    for (std::size_t index = 0; index < guests.size(); ++index) {
        const qemu::Process& process = processes[index];
        RunningGuest& guest = guests[index];
        const auto birth = birth_of(root, process.pid);
        if (const auto* start = birth ? record_of(root, process, *birth, starts) : nullptr) {
            guest.start = *start;
        }
        if (guest.start || has_traces(root, process)) {
            guest.is_wrapped = true;
        } else if (guest.is_libvirts || (has_asked && birth && reaches_back_to(*reach, *birth))) {
            guest.is_wrapped = false; // libvirt's first argument is the domain's <emulator>
        }
    }
}

std::vector<RunningGuest> examine_with_records(const std::vector<qemu::Process>& processes) {
    std::vector<RunningGuest> guests;
    guests.reserve(processes.size());
    for (const qemu::Process& process : processes) {
        guests.push_back(examine_guest({}, process));
    }
    const bool asks = !processes.empty() && !report::is_journal_turned_off();
    find_wrapped({}, processes, asks ? std::optional(history::journal_reach()) : std::nullopt,
                 guests);
    return guests;
}

} // namespace status
