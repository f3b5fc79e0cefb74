#pragma once

#include "plan/plan.hpp"
#include "status/fill_record.hpp"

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
    /// What was zeroed beforehand, if the service supplied any file.
    std::optional<std::uint64_t> warm_bytes = {};
    std::optional<status::FillRecord> background = {};
};

/// Whoever tells the operator. Nothing in `launch` prints.
class Observer {
public:
    Observer() = default;
    Observer(const Observer&) = delete;
    Observer& operator=(const Observer&) = delete;
    virtual ~Observer() = default;

    /// When a fill starts, and then ten times a second or more.
    virtual void progress(const prealloc::FillProgress& progress) = 0;
    /// What cannot wait for the outcome, or comes after it.
    virtual void warn(const plan::Notice& notice) = 0;

    /// Before QEMU starts or the plan's problems are refused.
    virtual void settled(const Outcome& outcome) = 0;

    /// Before the companion is started. Returns a descriptor that it must keep, or -1.
    virtual int open_report(const plan::Plan& plan) = 0;
    /// In the companion, before it lets a held QEMU go on, or ends it for the plan's problem.
    virtual void concluded(const Outcome& outcome) = 0;
    /// In the companion, when a background fill has ended.
    virtual void filled_behind(const Outcome& outcome) = 0;
};

} // namespace launch
