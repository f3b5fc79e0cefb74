#pragma once

#include "config/choices.hpp"
#include "launch/outcome.hpp"
#include "report/progress_bars.hpp"

namespace report {

/// Tells the operator about a launch, on standard error and in the report file.
class Reporter : public launch::Observer {
public:
    explicit Reporter(config::Choices choices) : choices_(std::move(choices)) {}

    void progress(const prealloc::FillProgress& progress) override;
    void waiting(const plan::Notice& notice) override;
    void settled(const launch::Outcome& outcome) override;

private:
    void write_report(const launch::Outcome& outcome) const;

    config::Choices choices_;
    ProgressBars bars_;
};

} // namespace report
