#pragma once

#include "config/choices.hpp"
#include "output/progress_bars.hpp"
#include "report/recorder.hpp"

namespace report {

/// Puts the configuration's warnings in front of the plan's own.
void add_config_warnings(const config::Words& warnings, plan::Plan& plan);

/// The three places where a start is reported: standard error, the report file and the journal.
/// None of them can delay it for long. reporter.hpp says what is written when.
class Outputs {
public:
    explicit Outputs(Recorder recorder) : recorder_(std::move(recorder)) {}

    /// The caller has printed `config_warnings`.
    void configure(config::Choices choices, config::Words config_warnings);
    [[nodiscard]] const config::Choices& choices() const { return choices_; }
    [[nodiscard]] Recorder& recorder() { return recorder_; }

    void show_progress(const prealloc::FillProgress& progress);
    void print(std::string_view text);
    void say(std::string_view message);
    /// Those of the plan's warnings that have not been taken before.
    [[nodiscard]] config::Words take_new_warnings(const plan::Plan& plan);
    void say_new_warnings(const plan::Plan& plan);
    /// The summary, or all problems but the last, which is the refusal's own message.
    void say_result(const Outcome& outcome);
    void record(const Outcome& outcome);

    /// A pipe can be given only one report.
    [[nodiscard]] bool is_report_a_pipe() const { return is_report_a_pipe_; }
    void open_report(int flags);
    [[nodiscard]] int report_descriptor() const { return report_.get(); }
    /// Does nothing unless the file is open.
    void write_report(const Outcome& outcome);
    void close_report() { report_.reset(); }

    /// For a forked process, which shares the journal's record but not the report file.
    [[nodiscard]] Outputs copy() const;

private:
    Recorder recorder_;
    config::Choices choices_;
    config::Words config_warnings_;
    output::ProgressBars bars_;
    prealloc::Descriptor report_;
    bool is_report_a_pipe_ = false;
    std::size_t warnings_taken_ = 0;
    bool is_anyone_reading_ = true;
};

} // namespace report
