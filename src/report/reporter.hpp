#pragma once

#include "config/choices.hpp"
#include "launch/outcome.hpp"
#include "report/progress_bars.hpp"
#include "report/recorder.hpp"

namespace report {

/// Puts the configuration's warnings in front of the plan's own.
void add_doubts(const config::Words& doubts, plan::Plan& plan);

/// Tells the operator about a launch, on standard error, in the report file and in the journal.
class Reporter : public launch::Observer {
public:
    /// `doubts` are the configuration's warnings, which the caller has printed.
    Reporter(config::Choices choices, config::Words doubts, Recorder& recorder);

    void progress(const prealloc::FillProgress& progress) override;
    void warn(const plan::Notice& notice) override;
    void settled(const launch::Outcome& outcome) override;
    int open_report(const plan::Plan& plan) override;
    void concluded(const launch::Outcome& outcome) override;
    void filled_behind(const launch::Outcome& outcome) override;

private:
    void say_warnings(const plan::Plan& plan, std::size_t first) const;
    void say_result(const launch::Outcome& outcome);
    [[nodiscard]] prealloc::Descriptor open_report_file() const;
    void write_report(const launch::Outcome& outcome, const prealloc::Descriptor& file) const;

    config::Choices choices_;
    config::Words doubts_;
    Recorder& recorder_;
    ProgressBars bars_;
    prealloc::Descriptor report_; ///< for the companion, which could not open it by its name
    std::size_t warnings_before_exec_ = 0;
};

} // namespace report
