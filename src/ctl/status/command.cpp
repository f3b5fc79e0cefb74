#include "ctl/status/command.hpp"

#include "config/arguments.hpp"
#include "config/configuration.hpp"
#include "config/service_options.hpp"
#include "config/values.hpp"
#include "ctl/status/contention.hpp"
#include "ctl/status/view.hpp"
#include "ctl/status/wrapped.hpp"
#include "libvirt/account.hpp"
#include "output/text.hpp"
#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "report/journal_socket.hpp"
#include "warm/client.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include <sys/ioctl.h>
#include <unistd.h>

namespace status {
namespace {

/// Only the records of root, libvirt's user and ourselves. Any user can write one, and must not be
/// able to raise or silence an alert.
std::optional<history::Starts> trusted_starts(const std::optional<history::Reach>& reach) {
    constexpr std::size_t most = 10000;
    std::vector<std::string> users{"_UID=0", "_UID=" + std::to_string(::geteuid())};
    if (const auto account = libvirt::libvirt_account()) {
        users.push_back("_UID=" + std::to_string(account->uid));
    }
    try {
        return reach && reach->obstacle.empty() ? std::optional(history::read_starts(users, most))
                                                : std::nullopt;
    } catch (const prealloc::Error&) {
        return std::nullopt;
    }
}

StatusView look(const prealloc::Sysroot& root, const std::string& socket,
                const std::optional<history::Reach>& reach, std::chrono::milliseconds sample) {
    StatusView view;
    view.host = prealloc::read_host(root);
    view.dedicated_cpus = root.is_live() ? prealloc::claimed_cpus() : prealloc::IdSet{};
    const auto processes = qemu::find_processes(root);
    for (const auto& process : processes) {
        view.guests.push_back(examine_guest(root, process));
    }
    find_wrapped(root, processes, reach, view.guests);
    view.findings = find_misplacements(view.host, view.guests);
    for (auto& finding : measure_steal(root, view.host, view.guests, sample)) {
        view.findings.push_back(std::move(finding));
    }
    try {
        const auto stock = warm::Client(root.is_live() ? socket : "").stock();
        view.is_service_up = stock.has_value();
        view.stock = stock.value_or(view.stock);
    } catch (const prealloc::Error& error) {
        view.findings.push_back({"service", {}, error.what()});
    }
    return view;
}

/// False if there is no such guest. Findings are made first, as one guest's may involve another.
bool narrow_to(StatusView& view, const std::string& wanted) {
    std::erase_if(view.guests, [&](const RunningGuest& guest) {
        return guest.name != wanted && guest.uuid != prealloc::lower_case(wanted) &&
               std::to_string(guest.pid) != wanted;
    });
    std::erase_if(view.findings, [&](const Finding& finding) {
        return std::none_of(view.guests.begin(), view.guests.end(),
                            [&](const auto& guest) { return finding.pids.contains(guest.pid); });
    });
    if (view.starts) {
        std::erase_if(*view.starts, [&](const report::StartRecord& start) {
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

int status_command(const config::Words& words) {
    const config::Syntax syntax{
        "status [OPTIONS] [GUEST | PID]",
        "Show the pools, and every QEMU's pages, vCPUs and steal, as the kernel reports them.",
        {{"json", "", "print JSON"},
         {"prometheus", "", "print metrics for node_exporter's text-file collector"},
         {"watch", "", "keep showing it, until Ctrl-C"},
         {"sample", "SECONDS", "measure steal over this long; default 0.5, and 1 with --watch"},
         {"sysroot", "DIR", "read /sys and /proc under DIR"},
         config::socket_flag,
         config::config_flag},
        config::Syntax::Rest::one_name};
    const auto arguments = config::parse_arguments(syntax, words);
    if (!arguments) {
        return 0;
    }
    const bool watches = arguments->has("watch");
    if (arguments->has("prometheus") && (watches || arguments->has("json"))) {
        throw config::UsageError(
            "--prometheus goes with neither --json nor --watch; run it from a timer");
    }
    const prealloc::Sysroot root(arguments->text("sysroot"));
    const auto configuration = config::load_configuration(arguments->text("config"));
    const std::string socket = config::socket_of(configuration, *arguments);
    const auto reach = root.is_live() && !report::is_journal_turned_off()
                           ? std::optional(history::journal_reach())
                           : std::nullopt;
    const auto sample = arguments->read("sample", std::chrono::milliseconds(watches ? 1000 : 500),
                                        config::parse_seconds);
    const auto format = arguments->has("json") ? status_json : status_text;
    for (bool is_first = true;; is_first = false) {
        const auto next = std::chrono::steady_clock::now() + sample;
        StatusView view = look(root, socket, reach, sample);
        view.is_configuration_valid = configuration.mistakes.empty();
        view.starts = trusted_starts(arguments->has("prometheus") ? reach : std::nullopt);
        if (!arguments->rest.empty() && !narrow_to(view, arguments->rest[0])) {
            if (is_first) {
                throw config::UsageError("no running QEMU has the name, UUID or PID '" +
                                         arguments->rest[0] +
                                         "'; 'qemu-prealloc status' lists them all");
            }
            output::say("guest '" + arguments->rest[0] + "' has ended");
            return 0;
        }
        const std::string text =
            arguments->has("prometheus") ? status_prometheus(view) : format(view);
        output::print(watches && !arguments->has("json") ? as_frame(text) : text);
        if (!watches) {
            return 0;
        }
        std::this_thread::sleep_until(next); // with no guest, nothing was sampled
    }
}

} // namespace status
