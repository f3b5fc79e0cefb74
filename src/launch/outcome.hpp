#pragma once

#include "plan/plan.hpp"
#include "prealloc/error.hpp"
#include "record/fill_record.hpp"

#include <stdexcept>

namespace launch {

inline constexpr int status_refused = 125;
inline constexpr int status_cannot_run = 126;
inline constexpr int status_not_found = 127;

/// QEMU will not be started. The message is the last line that the operator sees.
class Refusal : public std::runtime_error {
public:
    explicit Refusal(const std::string& message, int status = status_refused)
        : std::runtime_error(message), status_(status) {}
    [[nodiscard]] int status() const { return status_; }

private:
    int status_;
};

/// No plan can be made, so QEMU gets its own line. The message says why.
class Unchanged : public prealloc::Error {
public:
    using Error::Error;
};

/// What `work` returns; or, once its error is printed, the status for that.
[[nodiscard]] int exit_status_of(const std::function<int()>& work);

/// How long each phase of a launch took, in order of first appearance.
class Phases {
public:
    /// Books the time since the last call to `phase`.
    void end(const std::string& phase);
    [[nodiscard]] double milliseconds(const std::string& phase) const;
    [[nodiscard]] const std::vector<std::pair<std::string, double>>& all() const { return spent_; }

private:
    std::vector<std::pair<std::string, double>> spent_;
    std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

/// What a launch did.
struct Outcome {
    plan::Plan plan;
    Phases phases;
    /// Where the kernel says each filled backend's pages are, by backend id.
    std::map<std::string, prealloc::PageCounts> placement = {};
    /// How much of each of those that is ordinary memory is in transparent huge pages.
    std::map<std::string, std::uint64_t> transparent_huge_bytes = {};
    /// What was zeroed beforehand, if the service supplied any file.
    std::optional<std::uint64_t> warm_bytes = {};
    std::optional<record::FillRecord> background = {};
    /// From the launch until QEMU's monitor answered.
    std::optional<std::uint64_t> ready_microseconds = {};
};

} // namespace launch
