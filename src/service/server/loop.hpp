#pragma once

#include "service/server/task.hpp"

#include <chrono>
#include <memory>
#include <string>

struct sd_event_source;

namespace service {

using Log = std::function<void(const std::string&)>;

/// One event that the loop watches for, for as long as this object exists.
class Trigger {
public:
    /// A descriptor has one trigger at a time, and outlives it. That of -1 has fired already.
    [[nodiscard]] static Trigger readable(int fd);
    [[nodiscard]] static Trigger writable(int fd);
    [[nodiscard]] static Trigger after(std::chrono::milliseconds time);
    /// The signal must be blocked.
    [[nodiscard]] static Trigger signal(int number);

    [[nodiscard]] bool has_fired() const;
    Until operator co_await() const;

private:
    Trigger(int status, sd_event_source* source);

    std::shared_ptr<sd_event_source> source_;
};

/// Runs `work` on a thread of its own: for filling, freeing, and whatever else may block.
Task<> on_worker(std::function<void()> work);

/// Lets a task run on by itself. If it fails, that is logged.
void detach(Task<> task);

/// Handles events until `main` is done.
void run_loop(const Task<>& main, const Log& log);

} // namespace service
