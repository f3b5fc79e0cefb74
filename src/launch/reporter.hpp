#pragma once

#include "config/choices.hpp"
#include "launch/outcome.hpp"
#include "launch/recorder.hpp"
#include "output/progress_bars.hpp"

namespace launch {

/// Puts the configuration's warnings in front of the plan's own.
void add_doubts(const config::Words& doubts, plan::Plan& plan);

/// Tells the operator about a launch, on standard error, in the report file and in the journal.
class Reporter {
public:
    /// `doubts` are the configuration's warnings, which the caller has printed.
    Reporter(config::Choices choices, config::Words doubts, Recorder& recorder);

    /// When a fill starts, and then ten times a second or more.
    void progress(const prealloc::FillProgress& progress);
    /// What cannot wait for the outcome, or comes after it.
    void warn(const plan::Notice& notice);
    /// Before QEMU starts or the plan's problems are refused.
    void settled(const Outcome& outcome);

    /// Before the companion is started. Returns a descriptor that it must keep, or -1.
    int open_report(const plan::Plan& plan);
    /// In the companion, before it lets a held QEMU go on, or ends it for the plan's problem.
    void concluded(const Outcome& outcome);
    /// In the companion, as QEMU's monitor first answers. It enters the time in `outcome`.
    void answered(Outcome& outcome);
    /// In the companion, when a background fill has ended.
    void filled_behind(const Outcome& outcome);

private:
    void say_warnings(const plan::Plan& plan, std::size_t first) const;
    void say_result(const Outcome& outcome);
    [[nodiscard]] prealloc::Descriptor open_report_file(int flags) const;
    void write_report(const Outcome& outcome, const prealloc::Descriptor& file) const;

    config::Choices choices_;
    config::Words doubts_;
    Recorder& recorder_;
    output::ProgressBars bars_;
    prealloc::Descriptor report_; ///< for the companion, which could not open it by its name
    std::size_t warnings_before_exec_ = 0;
};

} // namespace launch
