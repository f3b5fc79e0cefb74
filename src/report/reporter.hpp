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
    void waiting(const plan::Notice& notice) override;
    void settled(const launch::Outcome& outcome) override;
    void filled_behind(const launch::Outcome& outcome) override;

private:
    void write_report(const launch::Outcome& outcome) const;

    config::Choices choices_;
    config::Words doubts_;
    Recorder& recorder_;
    ProgressBars bars_;
};

} // namespace report
