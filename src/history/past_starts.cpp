#include "history/past_starts.hpp"

#include "history/journalctl.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"

#include <pwd.h>

#include <algorithm>
#include <set>

namespace history {
namespace {

bool is_about_permissions(const std::string& complaint) {
    return prealloc::contains(complaint, "ermission");
}

std::string journalctl_failure(const std::string& complaint) {
    return "journalctl cannot read the journal (" + complaint +
           "); check it with 'journalctl --verify'";
}

} // namespace

Reach journal_reach() {
    Reach reach;
    try {
        const auto complaint =
            read_journal({"--system", "--output-fields=PRIORITY"}, [&](const auto& fields) {
                const auto time = fields.find("__REALTIME_TIMESTAMP");
                reach.oldest =
                    time == fields.end() ? 0 : prealloc::parse_number(time->second).value_or(0);
                return false;
            });
        if (complaint) {
            reach.obstacle = is_about_permissions(*complaint)
                                 ? "this user may not read the system's journal; run this as root, "
                                   "or join the group systemd-journal"
                                 : journalctl_failure(*complaint);
        } else if (reach.oldest == 0) {
            reach.obstacle = "this host keeps no journal, so no start is recorded; run "
                             "systemd-journald, with a Storage= other than none";
        }
    } catch (const prealloc::Error& error) {
        reach.obstacle = error.what();
    }
    return reach;
}

Starts read_starts(const std::vector<std::string>& filters, std::size_t most) {
    std::vector<std::string> arguments{
        "--reverse", "--output-fields=" + prealloc::join(status::record_field_names(), ","),
        "MESSAGE_ID=" + std::string(status::start_message_id)};
    arguments.insert(arguments.end(), filters.begin(), filters.end());
    Starts starts;
    std::set<std::tuple<std::uint32_t, std::string, std::uint64_t>> seen;
    std::size_t malformed = 0;
    const auto complaint = read_journal(arguments, [&](const status::JournalFields& fields) {
        constexpr std::size_t most_malformed = 100000;
        auto record = status::record_from(fields);
        // A start whose exec fails has been recorded already, and is recorded again as refused.
        if (record && seen.emplace(record->uid, record->guest, record->began).second) {
            starts.push_back(std::move(*record));
        } else {
            ++malformed;
        }
        return starts.size() < most && malformed < most_malformed;
    });
    if (complaint && !is_about_permissions(*complaint)) {
        throw prealloc::Error(journalctl_failure(*complaint));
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
