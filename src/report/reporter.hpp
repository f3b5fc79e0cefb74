// A start is reported in stages, by two processes. Each stage is a type, and gives the next:
//
//     launcher:   BeforeExec
//     companion:      └─► WhileHeld ─► WhileStarting ─► WhileRunning
#pragma once

#include "report/outputs.hpp"

namespace report {

/// In the companion, once the guest may run.
class WhileRunning {
public:
    explicit WhileRunning(Outputs outputs) : outputs_(std::move(outputs)) {}

    /// These enter what went wrong in the plan, and record the start again.
    void background_fill_ended(Outcome& outcome);
    void pin_failed(Outcome& outcome, const std::string& why);

private:
    void tell_new_warnings(const Outcome& outcome);

    Outputs outputs_;
};

/// In the companion, from QEMU's release until its monitor answers.
class WhileStarting {
public:
    explicit WhileStarting(Outputs outputs) : outputs_(std::move(outputs)) {}

    /// Enters the time in `outcome`, if the plan is timed.
    [[nodiscard]] WhileRunning answered(Outcome& outcome) &&;
    /// The start ends here, for the plan's last problem.
    void ended(const Outcome& outcome) &&;

private:
    Outputs outputs_;
};

/// In the companion, while QEMU is held.
class WhileHeld {
public:
    explicit WhileHeld(Outputs outputs) : outputs_(std::move(outputs)) {}

    /// The companion must not close this. It is -1 without a report file.
    [[nodiscard]] int descriptor() const { return outputs_.report_descriptor(); }
    void progress(const prealloc::FillProgress& progress) { outputs_.show_progress(progress); }
    /// The start ends here, for the plan's last problem.
    void ended(const Outcome& outcome) &&;
    /// The same from the sentry, which knows only why.
    void ended(std::string_view why);
    /// Says what became of the memory.
    [[nodiscard]] WhileStarting report_fill(const Outcome& outcome) &&;
    /// For a start whose launcher has said all there is.
    [[nodiscard]] WhileStarting skip_report() && { return WhileStarting(std::move(outputs_)); }

private:
    Outputs outputs_;
};

/// In the launcher.
class BeforeExec {
public:
    /// The start begins now. `argv` is QEMU's command line as it was given.
    BeforeExec(const qemu::Argv& argv, bool is_wrapper) : outputs_(Recorder(argv, is_wrapper)) {}

    void configure(config::Choices choices, config::Words config_warnings);
    /// A seccomp filter has let us fork, so a child can send the record.
    void allow_forks() { outputs_.recorder().allow_forks(); }
    void progress(const prealloc::FillProgress& progress) { outputs_.show_progress(progress); }
    /// What cannot wait for the outcome.
    void warn(const plan::Notice& warning) { outputs_.say(warning.line()); }
    /// The part of the report that the companion is to make.
    [[nodiscard]] WhileHeld for_companion(const plan::Plan& plan);
    /// Just before `exec`, or before the plan's problems are refused.
    void settled(const Outcome& outcome);
    void refused(std::string_view why) { outputs_.recorder().refused(why); }

private:
    Outputs outputs_;
};

} // namespace report
