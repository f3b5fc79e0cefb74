#include "cli/commands.hpp"
#include "cli/domain_arguments.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"
#include "report/history_view.hpp"
#include "report/output.hpp"
#include "status/journal_socket.hpp"

#include <pwd.h>

namespace cli {
namespace {

std::uint64_t parse_start_count(const std::string& text) {
    constexpr std::uint64_t most = 100000;
    const auto count = prealloc::parse_number(text);
    if (!count || *count == 0 || *count > most) {
        throw UsageError("'" + text + "' is not a number from 1 to " + std::to_string(most));
    }
    return *count;
}

std::string user_match(const std::string& name) {
    const passwd* account = ::getpwnam(name.c_str());
    const auto uid = account != nullptr ? account->pw_uid : prealloc::parse_number(name);
    if (!uid) {
        throw UsageError("there is no user '" + name + "'; give a name or a number");
    }
    return "_UID=" + std::to_string(*uid);
}

} // namespace

int history_command(const Words& words) {
    const Syntax syntax{
        "history [OPTIONS] [--] [GUEST]",
        "Show past starts on this host, oldest first, from systemd's journal.",
        {{"json", "", "print JSON"},
         {"last", "COUNT", "show only this many of the newest; default 1000"},
         {"user", "NAME", "show only this user's records, as any user can write some"}},
        Syntax::Rest::one_word};
    const auto arguments = parse_arguments(syntax, options_first(syntax, words));
    if (!arguments) {
        return 0;
    }
    const auto most = arguments->read("last", std::size_t{1000}, parse_start_count);
    Words filters;
    if (arguments->has("user")) {
        filters.push_back(arguments->read("user", std::string(), user_match));
    }
    if (!arguments->rest.empty()) {
        filters.push_back(status::guest_match(arguments->rest[0]));
    }
    const history::Starts starts = history::read_starts(filters, most);
    const std::string obstacle = history::journal_reach().obstacle;
    if (!obstacle.empty() && starts.empty()) {
        throw prealloc::Error(obstacle);
    }
    if (!obstacle.empty()) {
        report::say("only this user's own starts are shown: " + obstacle);
    } else if (!status::has_journal_socket()) {
        report::say("new starts are not recorded, as systemd-journald is not running; start it");
    }
    if (arguments->has("json")) {
        report::print(report::history_json(starts, obstacle.empty()));
    } else if (starts.empty()) {
        report::print(filters.empty() ? "No start is on record.\n"
                                      : "No such start is on record; 'qemu-prealloc history' "
                                        "lists them all.\n");
    } else {
        report::print(report::history_text(starts));
    }
    return 0;
}

} // namespace cli
