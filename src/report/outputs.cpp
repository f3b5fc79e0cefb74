#include "report/outputs.hpp"

#include "output/text.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "report/plan_json.hpp"
#include "report/summary.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

namespace report {
namespace {

constexpr std::chrono::milliseconds patience_with_readers{2000};

} // namespace

void add_config_warnings(const config::Words& warnings, plan::Plan& plan) {
    auto place = plan.warnings.begin();
    for (const auto& warning : warnings) {
        place = plan.warnings.insert(place, plan::Notice{warning}) + 1;
    }
}

void Outputs::configure(config::Choices choices, config::Words config_warnings) {
    choices_ = std::move(choices);
    config_warnings_ = std::move(config_warnings);
    std::error_code absent;
    is_report_a_pipe_ = std::filesystem::is_other(choices_.report, absent);
}

Outputs Outputs::copy() const {
    Outputs other(recorder_);
    other.configure(choices_, config_warnings_);
    other.warnings_taken_ = warnings_taken_;
    return other;
}

void Outputs::show_progress(const prealloc::FillProgress& progress) {
    if (!choices_.quiet) {
        bars_.show(progress);
    }
}

void Outputs::print(std::string_view text) {
    bars_.clear();
    is_anyone_reading_ = prealloc::write_within(STDERR_FILENO, text,
                                                is_anyone_reading_ ? patience_with_readers
                                                                   : std::chrono::milliseconds());
}

void Outputs::say(std::string_view message) {
    print(output::message_line(message));
}

config::Words Outputs::take_new_warnings(const plan::Plan& plan) {
    config::Words lines = plan::lines_of(plan.warnings);
    const auto taken = std::min(std::exchange(warnings_taken_, lines.size()), lines.size());
    lines.erase(lines.begin(), lines.begin() + static_cast<long>(taken));
    return lines;
}

void Outputs::say_new_warnings(const plan::Plan& plan) {
    bars_.clear();
    for (const std::string& line : take_new_warnings(plan)) {
        say(line);
    }
}

void Outputs::say_result(const Outcome& outcome) {
    const plan::Notices& problems = outcome.plan.problems;
    if (choices_.verbose) {
        for (const auto& [phase, milliseconds] : outcome.phases.all()) {
            say(fmt::format("{}: {:.1f} ms", phase, milliseconds));
        }
    }
    if (!problems.empty()) {
        std::for_each(problems.begin(), problems.end() - 1,
                      [&](const plan::Notice& problem) { say(problem.line()); });
    } else if (const auto line = summary(outcome); !choices_.quiet && !line.empty()) {
        say(line);
    }
}

void Outputs::record(const Outcome& outcome) {
    recorder_.settled(outcome, config_warnings_, !choices_.enabled);
}

void Outputs::open_report(int flags) {
    try {
        if (!choices_.report.empty()) {
            report_ = prealloc::Descriptor::open(choices_.report, O_WRONLY | O_CREAT | flags, 0666);
        }
    } catch (const prealloc::Error& error) {
        say(error.what());
    }
}

void Outputs::write_report(const Outcome& outcome) {
    if (!report_) {
        return;
    }
    Outcome whole = outcome;
    add_config_warnings(config_warnings_, whole.plan);
    std::string text = report_json(whole);
    // A reader may come just as the time is entered. So the file has room for that beforehand, and
    // is written over without ever being empty.
    constexpr std::size_t room = 128;
    const bool is_regular = ::lseek(report_.get(), 0, SEEK_SET) == 0;
    const bool awaits_time = is_regular && outcome.plan.is_timed && !outcome.ready_microseconds;
    const auto blanks = prealloc::left_after(prealloc::file_size(report_.get()), text.size());
    text.insert(text.size() - 1, std::max<std::size_t>(blanks, awaits_time ? room : 0), ' ');
    try {
        if (is_regular) {
            prealloc::write_all(report_.get(), choices_.report, text);
        } else if (!prealloc::write_within(report_.get(), text, patience_with_readers)) {
            say("cannot write " + choices_.report + ": nobody reads it");
        }
    } catch (const prealloc::Error& error) {
        say(error.what());
    }
    if (is_report_a_pipe_) {
        close_report();
    }
}

} // namespace report
