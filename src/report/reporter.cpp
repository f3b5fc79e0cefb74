#include "report/reporter.hpp"

#include "output/text.hpp"
#include "report/plan_table.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <syslog.h>

namespace report {

void BeforeExec::configure(config::Choices choices, config::Words config_warnings) {
    outputs_.configure(std::move(choices), std::move(config_warnings));
}

WhileHeld BeforeExec::for_companion(const plan::Plan& plan) {
    Outputs theirs = outputs_.copy();
    theirs.recorder().leave_launcher();
    static_cast<void>(theirs.take_new_warnings(plan)); // the launcher says those
    if (plan.fills_while_held() || !theirs.is_report_a_pipe()) {
        theirs.open_report(0); // the companion could not open it by its name
    }
    return WhileHeld(std::move(theirs));
}

void BeforeExec::settled(const Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    const bool is_final = !plan.fills_while_held() || !plan.problems.empty();
    if (is_final || !outputs_.is_report_a_pipe()) {
        outputs_.open_report(O_TRUNC);
        outputs_.write_report(outcome);
        outputs_.close_report();
    }
    if (outputs_.choices().verbose) {
        outputs_.print(plan_tables(plan) + plan_command_line(plan));
    }
    outputs_.say_new_warnings(plan);
    static_cast<void>(outputs_.take_new_warnings({})); // if `exec` fails, another plan follows
    if (is_final) {
        outputs_.say_result(outcome);
        outputs_.record(outcome);
    }
}

void WhileHeld::ended(const Outcome& outcome) && {
    std::move(*this).skip_report().ended(outcome);
}

void WhileStarting::ended(const Outcome& outcome) && {
    const std::string why = outcome.plan.problems.back().line();
    outputs_.say_new_warnings(outcome.plan);
    outputs_.say(why);
    outputs_.write_report(outcome);
    outputs_.record(outcome);
    outputs_.recorder().refused(why);
}

void WhileHeld::ended(std::string_view why) {
    outputs_.say(why);
    outputs_.recorder().refused(why);
}

WhileStarting WhileHeld::report_fill(const Outcome& outcome) && {
    outputs_.write_report(outcome);
    outputs_.say_new_warnings(outcome.plan);
    outputs_.say_result(outcome);
    outputs_.record(outcome);
    return WhileStarting(std::move(outputs_));
}

WhileRunning WhileStarting::answered(Outcome& outcome) && {
    if (outcome.plan.is_timed) {
        outcome.phases.end("qemu");
        outcome.ready_microseconds = outputs_.recorder().elapsed();
        outputs_.write_report(outcome);
        outputs_.record(outcome);
    }
    outputs_.say_new_warnings(outcome.plan);
    if (!outcome.background) {
        outputs_.close_report();
    }
    return WhileRunning(std::move(outputs_));
}

void WhileRunning::background_fill_ended(Outcome& outcome) {
    const FillRecord& fill = *outcome.background;
    if (fill.state != "full") {
        outcome.plan.late_failure = "the background fill has stopped, as " + fill.note;
        outcome.plan.warnings.push_back(
            {outcome.plan.late_failure + "; the guest faults in the rest as it needs it"});
    }
    outputs_.write_report(outcome);
    outputs_.close_report();
    tell_new_warnings(outcome);
    if (fill.state == "full") {
        const std::string line =
            fmt::format("the background fill of {} is complete, {:.3f} s after the start",
                        prealloc::format_size(fill.total_bytes), fill.milliseconds / 1000);
        ::syslog(LOG_DAEMON | LOG_INFO, "%s", line.c_str());
        if (!outputs_.choices().quiet) {
            outputs_.say(line);
        }
    }
}

void WhileRunning::pin_failed(Outcome& outcome, const std::string& why) {
    if (outcome.plan.warnings.size() <
        most_recorded_warnings) { // a guest may have thousands of vCPUs
        outcome.plan.late_failure = "a pin has failed: " + why;
        outcome.plan.warnings.push_back({outcome.plan.late_failure});
        tell_new_warnings(outcome);
    }
}

void WhileRunning::tell_new_warnings(const Outcome& outcome) {
    const config::Words warnings = outputs_.take_new_warnings(outcome.plan);
    if (!warnings.empty()) {
        outputs_.record(outcome);
    }
    for (const std::string& warning : warnings) {
        ::syslog(LOG_DAEMON | LOG_WARNING, "%s", output::printable(warning).c_str());
        outputs_.say(warning);
    }
}

} // namespace report
