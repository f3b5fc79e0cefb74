#include "ctl/history/past_starts.hpp"

#include "ctl/history/journal.hpp"
#include "prealloc/system/error.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <tuple>

#include <pwd.h>
#include <unistd.h>

namespace history {
namespace {

/// journald keeps each host's files in a folder that only some may read.
bool has_journal_files() {
    std::error_code absent;
    return std::ranges::any_of(
        std::array{"/run/log/journal", "/var/log/journal"},
        [&](const char* folder) { return !std::filesystem::is_empty(folder, absent) && !absent; });
}

} // namespace

Reach journal_reach() {
    try {
        if (const auto oldest = Journal(Journal::Part::system, {}).oldest_time()) {
            return {"", oldest};
        }
    } catch (const prealloc::Error& error) {
        return {error.what()};
    }
    return {::geteuid() != 0 && has_journal_files()
                ? "this user may not read the system's journal; run this as root, or join the "
                  "group systemd-journal"
                : "this host keeps no journal, so no start is recorded; run systemd-journald, "
                  "with a Storage= other than none"};
}

Starts read_starts(std::vector<std::string> matches, std::size_t most) {
    constexpr std::size_t most_entries = 300000; // any user can fill the journal with other entries
    for (const auto id : {report::start_message_id, report::ready_message_id}) {
        matches.push_back("MESSAGE_ID=" + std::string(id));
    }
    Journal journal(Journal::Part::all, matches);
    Starts starts;
    std::set<std::tuple<std::uint32_t, std::string, std::uint64_t>> seen;
    for (std::size_t count = 0; starts.size() < most && count < most_entries; ++count) {
        const auto fields = journal.previous();
        if (!fields) {
            break;
        }
        // A start is recorded again once it is timed, or if its exec fails. The newest counts.
        if (auto start = report::record_from(*fields);
            start && seen.emplace(start->uid, start->guest, start->began).second) {
            starts.push_back(std::move(*start));
        }
    }
    std::reverse(starts.begin(), starts.end());
    return starts;
}

std::string user_name(std::uint32_t uid) {
    static std::map<std::uint32_t, std::string> known; // a look-up may go to a server
    const auto [entry, is_new] = known.try_emplace(uid);
    if (is_new) {
        const passwd* account = ::getpwuid(uid);
        entry->second = account != nullptr ? account->pw_name : std::to_string(uid);
    }
    return entry->second;
}

} // namespace history
