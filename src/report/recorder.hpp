#pragma once

#include "report/outcome.hpp"
#include "report/start_record.hpp"

namespace report {

/// `warm_bytes` is what the service has supplied ready, or would.
[[nodiscard]] StartKind start_kind_of(const plan::Plan& plan, std::uint64_t warm_bytes);

/// Leaves a start's record in the journal. It never throws and never waits for the journal.
class Recorder {
public:
    /// The start begins now. `argv` is QEMU's command line as it was given.
    Recorder(const qemu::Argv& argv, bool is_wrapper);

    /// Records a plan without problems.
    void settled(const Outcome& outcome, const std::vector<std::string>& config_warnings,
                 bool is_turned_off) noexcept;
    /// Stops the clock for the time in the launcher. Sending a record does so too, until QEMU has
    /// answered.
    void leave_launcher();
    /// Microseconds since the start began.
    [[nodiscard]] std::uint64_t elapsed() const { return uptime_now() - record_.began; }
    void refused(std::string_view why) noexcept;
    void allow_forks() { may_fork_ = true; }

private:
    [[nodiscard]] bool should_record() const;
    void send();

    qemu::Argv argv_;
    bool may_fork_ = false; ///< under a seccomp filter
    bool is_a_start_;       ///< false for a mistyped command, which leaves no record
    StartRecord record_;
};

} // namespace report
