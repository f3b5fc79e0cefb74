#pragma once

#include "launch/outcome.hpp"
#include "record/start_record.hpp"

namespace launch {

/// Leaves a start's record in the journal. It never throws and never waits for the journal.
class Recorder {
public:
    /// The start begins now. `argv` is QEMU's command line as it was given.
    Recorder(const qemu::Argv& argv, bool is_wrapper);

    /// Records a plan without problems. `doubts` are the configuration's warnings.
    void settled(const Outcome& outcome, const std::vector<std::string>& doubts,
                 bool is_turned_off) noexcept;
    void refused(std::string_view why) noexcept;

private:
    [[nodiscard]] bool should_record() const;
    void send();

    const qemu::Argv& argv_;
    bool is_a_start_; ///< and not, say, a mistyped command
    record::StartRecord record_;
};

} // namespace launch
