#include "ctl/history/command.hpp"

#include "config/arguments.hpp"
#include "ctl/history/report.hpp"
#include "output/text.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "report/journal_socket.hpp"

#include <pwd.h>

namespace history {
namespace {

std::uint64_t parse_start_count(const std::string& text) {
    constexpr std::uint64_t most = 100000;
    const auto count = prealloc::parse_number(text);
    if (!count || *count == 0 || *count > most) {
        throw config::UsageError("'" + text + "' is not a number from 1 to " +
                                 std::to_string(most));
    }
    return *count;
}

std::string user_match(const std::string& name) {
    const passwd* account = ::getpwnam(name.c_str());
    const auto uid = account != nullptr ? account->pw_uid : prealloc::parse_number(name);
    if (!uid) {
        throw config::UsageError("there is no user '" + name + "'; give a name or a number");
    }
    return "_UID=" + std::to_string(*uid);
}

} // namespace

int history_command(const config::Words& words) {
    const config::Syntax syntax{
        "history [OPTIONS] [--] [GUEST]",
        "Show past starts on this host, oldest first, from systemd's journal.",
        {{"json", "", "print JSON"},
         {"last", "COUNT", "show only this many of the newest; default 1000"},
         {"user", "NAME", "show only this user's records, as any user can write some"}},
        config::Syntax::Rest::one_name};
    const auto arguments = config::parse_arguments(syntax, words);
    if (!arguments) {
        return 0;
    }
    const auto most = arguments->read("last", std::size_t{1000}, parse_start_count);
    config::Words filters;
    if (arguments->has("user")) {
        filters.push_back(arguments->read("user", std::string(), user_match));
    }
    if (!arguments->rest.empty()) {
        filters.push_back(report::guest_match(arguments->rest[0]));
    }
    const Starts starts = read_starts(filters, most);
    const std::string obstacle = journal_reach().obstacle;
    if (!obstacle.empty() && starts.empty()) {
        throw prealloc::Error(obstacle);
    }
    if (!obstacle.empty()) {
        output::say("only this user's own starts are shown: " + obstacle);
    } else if (!report::has_journal_socket()) {
        output::say("new starts are not recorded, as systemd-journald is not running; start it");
    }
    if (arguments->has("json")) {
        output::print(history_json(starts, obstacle.empty()));
    } else if (starts.empty()) {
        output::print(filters.empty() ? "No start is on record.\n"
                                      : "No such start is on record; 'qemu-prealloc history' "
                                        "lists them all.\n");
    } else {
        output::print(history_text(starts));
    }
    return 0;
}

} // namespace history
