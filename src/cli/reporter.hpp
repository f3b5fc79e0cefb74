#pragma once

#include "cli/choices.hpp"
#include "cli/progress_bars.hpp"
#include "launch/outcome.hpp"

namespace cli {

/// Tells the operator about a launch, on standard error and in the report file.
class Reporter : public launch::Observer {
public:
    explicit Reporter(Choices choices) : choices_(std::move(choices)) {}

    void progress(const prealloc::FillProgress& progress) override;
    void waiting(const plan::Notice& notice) override;
    void settled(const launch::Outcome& outcome) override;

private:
    void write_report(const launch::Outcome& outcome) const;

    Choices choices_;
    ProgressBars bars_;
};

} // namespace cli
