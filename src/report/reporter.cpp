#include "report/reporter.hpp"

#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"
#include "report/output.hpp"
#include "report/plan_json.hpp"
#include "report/plan_table.hpp"

#include <fmt/core.h>
#include <syslog.h>

#include <algorithm>
#include <filesystem>

namespace report {
namespace {

using prealloc::format_size;

std::string filled_part(const launch::Outcome& outcome) {
    std::uint64_t bytes = 0;
    prealloc::IdSet nodes;
    for (const auto& item : outcome.plan.backends) {
        if (const auto found = outcome.placement.find(item.backend.id);
            found != outcome.placement.end()) {
            bytes += item.backend.size;
            nodes |= prealloc::nodes_of(found->second) - prealloc::IdSet{prealloc::unknown_node};
        }
    }
    if (bytes == 0) {
        return {};
    }
    const double seconds = outcome.phases.milliseconds("fill") / 1000;
    const std::string what = format_size(bytes) + " of hugepages" +
                             (nodes.empty() ? "" : " on " + prealloc::name_ids("node", nodes));
    if (outcome.warm_bytes) {
        return fmt::format("got {} from the service in {:.3f} s ({} warm)", what, seconds,
                           format_size(*outcome.warm_bytes));
    }
    return fmt::format("filled {} in {:.3f} s ({:.1f} GiB/s)", what, seconds,
                       static_cast<double>(bytes) / prealloc::GiB / seconds);
}

std::string background_part(const launch::Outcome& outcome) {
    if (const auto& fill = outcome.background) {
        prealloc::IdSet nodes;
        for (const auto& [pool, pages] : fill->planned) {
            nodes.insert(pool.node);
        }
        return fmt::format("filling {} of hugepages on {} in the background{}",
                           format_size(fill->total_bytes), prealloc::name_ids("node", nodes),
                           outcome.warm_bytes ? fmt::format(", by the service ({} warm)",
                                                            format_size(*outcome.warm_bytes))
                                              : "");
    }
    for (const auto& item : outcome.plan.backends) {
        if (item.action == plan::Action::fill && !item.why_foreground.empty()) {
            return "not in the background, as " + item.why_foreground;
        }
    }
    return {};
}

/// One line on what was done. If nothing was, it says why, unless a warning has.
std::string summary(const launch::Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    std::vector<std::string> parts;
    for (auto part : {filled_part(outcome), background_part(outcome)}) {
        if (!part.empty()) {
            parts.push_back(std::move(part));
        }
    }
    for (const auto action : {plan::Action::delegate, plan::Action::leave}) {
        std::vector<const plan::BackendPlan*> items;
        for (const auto& item : plan.backends) {
            if (item.action == action) {
                items.push_back(&item);
            }
        }
        if (items.empty() ||
            (action == plan::Action::leave && parts.empty() && !plan.warnings.empty())) {
            continue;
        }
        const std::string& id = items[0]->backend.id;
        parts.push_back(fmt::format(
            "{} {}{} ({})", action == plan::Action::leave ? "leaving" : "QEMU preallocates",
            id.empty() ? "the guest's RAM" : "backend " + id,
            items.size() > 1 ? fmt::format(" and {} more", items.size() - 1) : "",
            items[0]->reason));
    }
    if (plan.monitor_fd >= 0) {
        parts.push_back(count_of(plan.pins.vcpus.size(), "vCPU") + " to be pinned");
    }
    if (parts.empty() && plan.warnings.empty()) {
        return "starting QEMU unchanged: it has no memory backend that we know";
    }
    return prealloc::join(parts, "; ");
}

} // namespace

void add_doubts(const config::Words& doubts, plan::Plan& plan) {
    auto place = plan.warnings.begin();
    for (const auto& doubt : doubts) {
        place = plan.warnings.insert(place, {plan::Kind::configuration_doubt, {doubt}}) + 1;
    }
}

Reporter::Reporter(config::Choices choices, config::Words doubts, Recorder& recorder)
    : choices_(std::move(choices)), doubts_(std::move(doubts)), recorder_(recorder) {
    std::error_code no_directory;
    // The filler writes the report again, from another working directory.
    if (const auto path = std::filesystem::absolute(choices_.report, no_directory); !no_directory) {
        choices_.report = path;
    }
}

void Reporter::progress(const prealloc::FillProgress& progress) {
    if (!choices_.quiet) {
        bars_.show(progress);
    }
}

void Reporter::waiting(const plan::Notice& notice) {
    bars_.clear();
    say(notice.line());
}

void Reporter::settled(const launch::Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    bars_.clear();
    write_report(outcome);
    if (choices_.verbose) {
        print_aside(plan_table(plan));
        for (const auto& [phase, milliseconds] : outcome.phases.all()) {
            say(fmt::format("{}: {:.1f} ms", phase, milliseconds));
        }
    }
    const bool silent = choices_.quiet && !choices_.settings.changes_the_guest();
    for (const auto& warning : silent ? config::Words{} : plan::lines_of(plan.warnings)) {
        say(warning);
    }
    if (!plan.problems.empty()) { // the last is the refusal's own message
        std::for_each(plan.problems.begin(), plan.problems.end() - 1,
                      [](const plan::Notice& problem) { say(problem.line()); });
    } else if (const auto line = summary(outcome); !choices_.quiet && !line.empty()) {
        say(line);
    }
    recorder_.settled(outcome, doubts_, !choices_.enabled);
}

void Reporter::filled_behind(const launch::Outcome& outcome) {
    const status::FillRecord& fill = *outcome.background;
    // A pipe has had its one report, and the filler holds none of the launcher's descriptors.
    std::error_code absent;
    if (!std::filesystem::is_other(choices_.report, absent) &&
        !choices_.report.starts_with("/dev/fd/") && !choices_.report.starts_with("/proc/self/")) {
        write_report(outcome);
    }
    config::Words lines;
    for (const auto& warning : outcome.plan.warnings) {
        if (warning.kind == plan::Kind::misplaced) {
            lines.push_back(warning.line());
        }
    }
    lines.push_back(
        fill.state == "full"
            ? fmt::format("the background fill of {} is complete, {:.3f} s after the start",
                          format_size(fill.total_bytes), fill.milliseconds / 1000)
            : "the background fill has stopped, as " + fill.note +
                  "; the guest faults in the rest as it needs it");
    for (const auto& line : lines) {
        ::syslog(LOG_DAEMON | LOG_INFO, "%s", printable(line).c_str());
        if (!choices_.quiet) {
            say(line);
        }
    }
}

void Reporter::write_report(const launch::Outcome& outcome) const {
    if (choices_.report.empty()) {
        return;
    }
    launch::Outcome whole = outcome;
    add_doubts(doubts_, whole.plan);
    try {
        write_file(choices_.report, report_json(whole));
    } catch (const prealloc::Error& error) {
        say(error.what());
    }
}

} // namespace report
