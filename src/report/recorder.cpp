#include "report/recorder.hpp"

#include "output/text.hpp"
#include "prealloc/system/child.hpp"
#include "qemu/option_table.hpp"
#include "qemu/unreadable.hpp"
#include "report/journal_socket.hpp"
#include "survey/reading.hpp"
#include "survey/syscall_filter.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace report {
namespace {

/// Says why a start was unchanged or fell back, and takes the other warnings.
void explain(const plan::Plan& plan, bool is_turned_off, StartRecord& record) {
    for (const auto& item : plan.backends) {
        if (item.is_fallback) {
            record.is_fallback = true;
            record.reason = item.reason;
        } else if (record.kind == StartKind::unchanged && record.reason.empty()) {
            record.reason = item.reason;
        }
    }
    if (!plan.late_failure.empty()) {
        record.is_fallback = true;
        record.reason = plan.late_failure;
    }
    for (const auto& warning : plan.warnings) {
        if (warning.kind == plan::Kind::unchanged) {
            record.is_fallback = !is_turned_off;
            record.reason = plan.why_unchanged;
        }
        if (warning.kind != plan::Kind::unchanged || !warning.addition.empty()) {
            record.warnings.push_back(warning.line());
        }
    }
}

std::optional<std::uint64_t> ram_size_of(const qemu::Argv& argv) {
    try {
        std::uint64_t bytes = 0;
        for (const auto& backend : qemu::read_guest(argv).backends) {
            bytes += backend.is_guest_ram() ? backend.size : 0;
        }
        return bytes == 0 ? std::nullopt : std::optional(bytes);
    } catch (const qemu::Unreadable&) {
        return std::nullopt;
    }
}

} // namespace

StartKind start_kind_of(const plan::Plan& plan, std::uint64_t warm_bytes) {
    std::uint64_t filled = 0;
    bool prepares = false;
    for (const auto& item : plan.backends) {
        filled += item.action == plan::Action::fill ? item.backend.size : 0;
        prepares = prepares || item.action != plan::Action::leave;
    }
    if (filled > 0 && warm_bytes >= filled) {
        return StartKind::warm;
    }
    if (plan.fills_in_background()) {
        return StartKind::background;
    }
    return prepares ? StartKind::cold : StartKind::unchanged;
}

Recorder::Recorder(const qemu::Argv& argv, bool is_wrapper)
    : argv_(argv), is_a_start_(is_wrapper || (!argv.empty() && qemu::is_named_like_qemu(argv[0]))) {
    record_.began = uptime_now();
    record_.launcher_pid = ::getpid();
}

bool Recorder::should_record() const {
    return is_a_start_ && !is_journal_turned_off() && has_journal_socket() &&
           (!survey::has_syscall_filter() || may_fork_) && !qemu::is_query(argv_) &&
           !survey::is_cpr_exec();
}

void Recorder::settled(const Outcome& outcome, const std::vector<std::string>& config_warnings,
                       bool is_turned_off) noexcept {
    is_a_start_ = true;
    try {
        if (!should_record()) {
            return;
        }
        const plan::Plan& plan = outcome.plan;
        record_.warm_bytes = outcome.warm_bytes.value_or(0);
        record_.kind = start_kind_of(plan, record_.warm_bytes);
        record_.ready_microseconds = outcome.ready_microseconds;
        record_.fingerprint = fingerprint_of(plan.argv);
        record_.warnings = config_warnings;
        explain(plan, is_turned_off, record_);
        record_.bytes.reset();
        record_.phases.clear();
        for (const auto& item : plan.backends) {
            if (item.backend.is_guest_ram()) {
                record_.bytes = record_.bytes.value_or(0) + item.backend.size;
            }
        }
        for (const auto& [phase, milliseconds] : outcome.phases.all()) {
            record_.phases.emplace_back(phase, std::llround(milliseconds * 1000));
        }
        if (plan.problems.empty()) {
            send();
        }
        for (std::size_t index = 0; index + 1 < plan.problems.size(); ++index) {
            record_.warnings.push_back(plan.problems[index].line()); // the last is the reason
        }
    } catch (const std::exception&) { // a failure to record must not fail the start
    }
}

void Recorder::refused(std::string_view why) noexcept {
    try {
        if (should_record()) {
            record_.kind = StartKind::refused;
            record_.is_fallback = false;
            record_.reason = why;
            send();
        }
    } catch (const std::exception&) { // the refusal is still printed
    }
}

void Recorder::leave_launcher() {
    record_.microseconds = elapsed();
    record_.uptime = record_.began + record_.microseconds;
}

void Recorder::send() {
    record_.guest = qemu::guest_name(argv_);
    record_.bytes = record_.bytes ? record_.bytes : ram_size_of(argv_);
    if (!record_.ready_microseconds) {
        leave_launcher();
    }
    const bool is_trouble = record_.kind == StartKind::refused || record_.is_fallback;
    JournalFields fields = fields_of(record_);
    fields["SYSLOG_IDENTIFIER"] = "qemu-prealloc";
    fields["PRIORITY"] = is_trouble ? "4" : "6"; // syslog's warning and info
    fields["MESSAGE"] = (record_.guest.empty() ? "" : output::printable(record_.guest) + ": ") +
                        start_summary(record_, "");
    const std::string datagram = journal_datagram(fields);
    if (survey::has_syscall_filter()) {
        // If the filter kills for the attempt, it kills only the child.
        prealloc::try_in_child([&] {
            send_to_journal(datagram);
            return "";
        });
    } else {
        send_to_journal(datagram);
    }
}

} // namespace report
