#include "cli/commands.hpp"
#include "cli/domain_arguments.hpp"
#include "config/configuration.hpp"
#include "config/service_options.hpp"
#include "config/values.hpp"
#include "history/wrapped.hpp"
#include "prealloc/cpu_claims.hpp"
#include "report/output.hpp"
#include "report/status_view.hpp"
#include "service/client.hpp"
#include "status/account.hpp"
#include "status/journal_socket.hpp"
#include "steal/contention.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace cli {
namespace {

/// Any user can write a record, and an alert must not be theirs to raise or to silence.
std::optional<history::Starts> trusted_starts(const std::optional<history::Reach>& reach) {
    constexpr std::size_t most = 10000;
    std::vector<std::string> users{"_UID=0", "_UID=" + std::to_string(::geteuid())};
    if (const auto account = status::libvirt_account()) {
        users.push_back("_UID=" + std::to_string(account->uid));
    }
    try {
        return reach && reach->obstacle.empty() ? std::optional(history::read_starts(users, most))
                                                : std::nullopt;
    } catch (const prealloc::Error&) {
        return std::nullopt;
    }
}

report::StatusView look(const prealloc::Sysroot& root, const std::string& socket,
                        const std::optional<history::Reach>& reach,
                        std::chrono::milliseconds sample) {
    report::StatusView view;
    view.host = prealloc::read_host(root);
    view.dedicated_cpus = root.is_live() ? prealloc::claimed_cpus() : prealloc::IdSet{};
    const auto processes = status::find_qemu_processes(root);
    for (const auto& process : processes) {
        view.guests.push_back(status::examine_guest(root, process));
    }
    history::find_wrapped(root, processes, reach, view.guests);
    view.findings = status::find_misplacements(view.host, view.guests);
    for (auto& finding : steal::measure_steal(root, view.host, view.guests, sample)) {
        view.findings.push_back(std::move(finding));
    }
    try {
        const auto stock = service::Client(root.is_live() ? socket : "").stock();
        view.is_service_up = stock.has_value();
        view.stock = stock.value_or(view.stock);
    } catch (const prealloc::Error& error) {
        view.findings.push_back({"service", {}, error.what()});
    }
    return view;
}

/// False if there is no such guest. Findings are made first, as one guest's may involve another.
bool narrow_to(report::StatusView& view, const std::string& wanted) {
    std::erase_if(view.guests, [&](const status::RunningGuest& guest) {
        return guest.name != wanted && std::to_string(guest.pid) != wanted;
    });
    std::erase_if(view.findings, [&](const status::Finding& finding) {
        return std::none_of(view.guests.begin(), view.guests.end(),
                            [&](const auto& guest) { return finding.pids.contains(guest.pid); });
    });
    if (view.starts) {
        std::erase_if(*view.starts, [&](const status::StartRecord& start) {
            return std::none_of(view.guests.begin(), view.guests.end(),
                                [&](const auto& guest) { return guest.name == start.guest; });
        });
    }
    return !view.guests.empty();
}

/// On a terminal, replaces the screen with as much of `text` as fits.
std::string as_frame(const std::string& text) {
    winsize window{};
    if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0) {
        return text + "\n";
    }
    std::size_t end = 0;
    for (int row = 2; end < text.size() && (window.ws_row == 0 || row < window.ws_row); ++row) {
        end = text.find('\n', end) + 1;
    }
    return "\033[H\033[J" + text.substr(0, end) +
           (end < text.size() ? "(more; name one guest to see it alone)\n" : "");
}

} // namespace

int status_command(const Words& words) {
    const Syntax syntax{
        "status [OPTIONS] [GUEST | PID]",
        "Show the pools, and every QEMU's pages, vCPUs and steal, as the kernel reports them.",
        {{"json", "", "print JSON"},
         {"prometheus", "", "print metrics for node_exporter's text-file collector"},
         {"watch", "", "keep showing it, until Ctrl-C"},
         {"sample", "SECONDS", "measure steal over this long; default 0.5, and 1 with --watch"},
         {"sysroot", "DIR", "read /sys and /proc under DIR"},
         config::socket_flag,
         config::config_flag},
        Syntax::Rest::one_word};
    const auto arguments = parse_arguments(syntax, options_first(syntax, words));
    if (!arguments) {
        return 0;
    }
    const bool watches = arguments->has("watch");
    if (arguments->has("prometheus") && (watches || arguments->has("json"))) {
        throw UsageError("--prometheus goes with neither --json nor --watch; run it from a timer");
    }
    const prealloc::Sysroot root(arguments->text("sysroot"));
    const auto configuration = config::load_configuration(arguments->text("config"));
    const std::string socket = socket_of(configuration, *arguments);
    const auto reach = root.is_live() && !status::is_journal_turned_off()
                           ? std::optional(history::journal_reach())
                           : std::nullopt;
    const auto sample = arguments->read("sample", std::chrono::milliseconds(watches ? 1000 : 500),
                                        config::parse_seconds);
    const auto format = arguments->has("json") ? report::status_json : report::status_text;
    for (bool is_first = true;; is_first = false) {
        const auto next = std::chrono::steady_clock::now() + sample;
        report::StatusView view = look(root, socket, reach, sample);
        view.is_configuration_valid = configuration.mistakes.empty();
        view.starts = trusted_starts(arguments->has("prometheus") ? reach : std::nullopt);
        if (!arguments->rest.empty() && !narrow_to(view, arguments->rest[0])) {
            if (is_first) {
                throw UsageError("no running QEMU has the name or PID '" + arguments->rest[0] +
                                 "'; 'qemu-prealloc status' lists them all");
            }
            report::say("guest '" + arguments->rest[0] + "' has ended");
            return 0;
        }
        const std::string text =
            arguments->has("prometheus") ? report::status_prometheus(view) : format(view);
        report::print(watches && !arguments->has("json") ? as_frame(text) : text);
        if (!watches) {
            return 0;
        }
        std::this_thread::sleep_until(next); // with no guest, nothing was sampled
    }
}

} // namespace cli
