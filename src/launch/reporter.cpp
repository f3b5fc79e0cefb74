#include "launch/reporter.hpp"

#include "launch/plan_json.hpp"
#include "launch/plan_table.hpp"
#include "output/text.hpp"
#include "prealloc/error.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

namespace launch {
namespace {

using output::say;
using prealloc::format_size;

/// Some of a guest's memory, as in "8 GiB of hugepages on node 0".
class Portion {
public:
    void add(const plan::BackendPlan& item, const prealloc::PageCounts& pages) {
        bytes_ += item.backend.size;
        nodes_ |= prealloc::nodes_of(pages) - prealloc::IdSet{prealloc::unknown_node};
        kinds_.insert(item.page_size != 0 ? "hugepages" : "ordinary RAM");
    }
    [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
    [[nodiscard]] std::string text() const {
        return format_size(bytes_) + " of " + (kinds_.size() == 1 ? *kinds_.begin() : "memory") +
               (nodes_.empty() ? "" : " on " + prealloc::name_ids("node", nodes_));
    }

private:
    std::uint64_t bytes_ = 0;
    prealloc::IdSet nodes_;
    std::set<std::string> kinds_;
};

std::string filled_part(const Outcome& outcome) {
    Portion filled;
    bool is_all_supplied = outcome.warm_bytes.has_value();
    for (const auto& item : outcome.plan.backends) {
        if (const auto found = outcome.placement.find(item.backend.id);
            found != outcome.placement.end()) {
            filled.add(item, found->second);
            is_all_supplied = is_all_supplied && item.supplied;
        }
    }
    if (filled.bytes() == 0) {
        return {};
    }
    const double seconds = outcome.phases.milliseconds("fill") / 1000;
    const double rate = static_cast<double>(filled.bytes()) / prealloc::GiB / seconds;
    return fmt::format("{} {}{} in {:.3f} s ({})", is_all_supplied ? "got" : "filled",
                       filled.text(), is_all_supplied ? " from the service" : "", seconds,
                       outcome.warm_bytes ? format_size(*outcome.warm_bytes) + " warm"
                                          : fmt::format("{:.1f} GiB/s", rate));
}

std::string background_part(const Outcome& outcome) {
    Portion behind;
    for (const auto& item : outcome.plan.backends) {
        if (item.in_background) {
            behind.add(item, item.planned_pages(outcome.plan.base_page_size));
        }
    }
    if (behind.bytes() > 0) {
        return "filling " + behind.text() + " in the background";
    }
    for (const auto& item : outcome.plan.backends) {
        if (item.action == plan::Action::fill && !item.why_foreground.empty()) {
            return "not in the background, as " + item.why_foreground;
        }
    }
    return {};
}

bool is_pipe(const std::string& path) {
    std::error_code absent;
    return std::filesystem::is_other(path, absent);
}

/// One line on what was done. If nothing was, it says why, unless a warning has.
std::string summary(const Outcome& outcome) {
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
    if (plan.pins_vcpus()) {
        parts.push_back(output::count_of(plan.pins.vcpus.size(), "vCPU") + " to be pinned");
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
    : choices_(std::move(choices)), doubts_(std::move(doubts)), recorder_(recorder) {}

void Reporter::progress(const prealloc::FillProgress& progress) {
    if (!choices_.quiet) {
        bars_.show(progress);
    }
}

void Reporter::warn(const plan::Notice& notice) {
    bars_.clear();
    say(notice.line());
}

void Reporter::settled(const Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    const bool is_final = !plan.holds_qemu() || !plan.problems.empty();
    bars_.clear();
    // A pipe gets only one report.
    if (is_final || !is_pipe(choices_.report)) {
        write_report(outcome, open_report_file(O_TRUNC));
    }
    if (choices_.verbose) {
        output::print_aside(plan_tables(plan) + plan_command_line(plan));
    }
    say_warnings(plan, 0);
    if (is_final) {
        say_result(outcome);
    }
}

int Reporter::open_report(const plan::Plan& plan) {
    recorder_.leave_launcher();
    warnings_before_exec_ = plan.warnings.size();
    if (!report_ && (plan.holds_qemu() || !is_pipe(choices_.report))) {
        report_ = open_report_file(0);
    }
    return report_.get();
}

void Reporter::concluded(const Outcome& outcome) {
    bars_.clear();
    write_report(outcome, report_);
    if (is_pipe(prealloc::descriptor_path(report_.get()))) {
        report_.reset();
    }
    say_warnings(outcome.plan, warnings_before_exec_);
    warnings_before_exec_ = outcome.plan.warnings.size();
    say_result(outcome);
    if (!outcome.plan.problems.empty()) {
        recorder_.refused(outcome.plan.problems.back().line());
        say(outcome.plan.problems.back().line());
    }
}

void Reporter::answered(Outcome& outcome) {
    outcome.phases.end("qemu");
    outcome.ready_microseconds = recorder_.elapsed();
    write_report(outcome, report_);
    if (!outcome.background) {
        report_.reset();
    }
    recorder_.settled(outcome, doubts_, !choices_.enabled);
}

void Reporter::filled_behind(const Outcome& outcome) {
    const record::FillRecord& fill = *outcome.background;
    write_report(outcome, std::exchange(report_, {}));
    config::Words lines = plan::lines_of(outcome.plan.warnings);
    lines.erase(lines.begin(), lines.begin() + static_cast<long>(warnings_before_exec_));
    lines.push_back(
        fill.state == "full"
            ? fmt::format("the background fill of {} is complete, {:.3f} s after the start",
                          format_size(fill.total_bytes), fill.milliseconds / 1000)
            : "the background fill has stopped, as " + fill.note +
                  "; the guest faults in the rest as it needs it");
    for (const auto& line : lines) {
        ::syslog(LOG_DAEMON | LOG_INFO, "%s", output::printable(line).c_str());
        if (!choices_.quiet) {
            say(line);
        }
    }
}

void Reporter::say_warnings(const plan::Plan& plan, std::size_t first) const {
    const bool silent = choices_.quiet && !choices_.settings.changes_the_guest();
    for (std::size_t index = first; !silent && index < plan.warnings.size(); ++index) {
        say(plan.warnings[index].line());
    }
}

void Reporter::say_result(const Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    if (choices_.verbose) {
        for (const auto& [phase, milliseconds] : outcome.phases.all()) {
            say(fmt::format("{}: {:.1f} ms", phase, milliseconds));
        }
    }
    if (!plan.problems.empty()) { // the last is the refusal's own message
        std::for_each(plan.problems.begin(), plan.problems.end() - 1,
                      [](const plan::Notice& problem) { say(problem.line()); });
    } else if (const auto line = summary(outcome); !choices_.quiet && !line.empty()) {
        say(line);
    }
    recorder_.settled(outcome, doubts_, !choices_.enabled);
}

prealloc::Descriptor Reporter::open_report_file(int flags) const {
    try {
        if (!choices_.report.empty()) {
            return prealloc::Descriptor::open(choices_.report, O_WRONLY | O_CREAT | flags, 0666);
        }
    } catch (const prealloc::Error& error) {
        say(error.what());
    }
    return {};
}

void Reporter::write_report(const Outcome& outcome, const prealloc::Descriptor& file) const {
    if (!file) {
        return;
    }
    Outcome whole = outcome;
    add_doubts(doubts_, whole.plan);
    std::string text = report_json(whole);
    // A reader may come just as the time is entered. So the file has room for that beforehand, and
    // is written over without ever being empty.
    constexpr std::size_t room = 128;
    const bool is_regular = ::lseek(file.get(), 0, SEEK_SET) == 0;
    const bool awaits_time = is_regular && outcome.plan.is_timed && !outcome.ready_microseconds;
    const auto blanks = prealloc::left_after(prealloc::file_size(file.get()), text.size());
    text.insert(text.size() - 1, std::max<std::size_t>(blanks, awaits_time ? room : 0), ' ');
    try {
        prealloc::write_all(file.get(), choices_.report, text);
    } catch (const prealloc::Error& error) {
        say(error.what());
    }
}

} // namespace launch
