#pragma once

#include <sys/epoll.h>

#include <chrono>
#include <coroutine>
#include <functional>
#include <future>
#include <set>
#include <thread>
#include <utility>

struct sd_event_source;

// The service's work is written as coroutines, which all run on the event loop's thread. Nothing
// else runs between two `co_await`s, so shared state needs no lock.
//
// GCC 12 miscompiles a `co_await` inside a condition, or beside a braced temporary. Give each a
// statement of its own, and named arguments.
namespace service {

using Log = std::function<void(const std::string&)>;
using Condition = std::function<bool()>;
using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline never = Deadline::max();
[[nodiscard]] Deadline after(std::chrono::milliseconds time);

/// `co_await Until(...)` goes on once the condition is true, the descriptor has one of `events`, or
/// the deadline has passed; it gives false for the last. The loop tests the condition after each
/// event, and it is still true when the coroutine goes on. A descriptor has one waiter at a time.
class [[nodiscard]] Until {
public:
    explicit Until(Condition condition, Deadline deadline = never, int fd = -1,
                   std::uint32_t events = EPOLLIN);

    [[nodiscard]] bool await_ready() const;
    void await_suspend(std::coroutine_handle<> waiter) const;
    bool await_resume() const; // NOLINT(modernize-use-nodiscard)

private:
    Condition condition_;
    std::shared_ptr<sd_event_source> timer_;
    std::shared_ptr<sd_event_source> descriptor_;
};

/// No descriptor, -1, is readable at once.
Until readable(int fd, Deadline deadline = never);

/// What happens again and again, whether or not anyone is waiting for it.
class Events {
public:
    Events() = default;
    /// Blocks the signals in this thread and in later ones.
    explicit Events(std::initializer_list<int> signals);
    Events(const Events&) = delete;
    Events& operator=(const Events&) = delete;

    /// Follows the files that are put in place or removed, if there is such a directory.
    void watch_directory(const char* path);
    Until next() {
        return Until([this] { return !pending_.empty(); });
    }
    /// The names of the files or signals since the last call.
    std::set<std::string> take() { return std::exchange(pending_, {}); }

private:
    std::vector<std::shared_ptr<sd_event_source>> sources_;
    std::set<std::string> pending_;
};

template <typename Value>
struct Promise : std::promise<Value> {
    void return_value(Value value) { this->set_value(std::move(value)); }
};

template <>
struct Promise<void> : std::promise<void> {
    void return_void() { set_value(); }
};

/// A coroutine that starts at once. Like a thread, it must have ended before it is destroyed.
template <typename Value = void>
class [[nodiscard]] Task : public std::future<Value> {
public:
    struct promise_type : Promise<Value> {
        Task get_return_object() { return Task(this->get_future()); }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void unhandled_exception() { this->set_exception(std::current_exception()); }
    };

    explicit Task(std::future<Value> result) : std::future<Value>(std::move(result)) {}
    Task(Task&&) noexcept = default;
    ~Task() { is_done() ? void() : std::terminate(); }

    [[nodiscard]] bool is_done() const {
        return !this->valid() ||
               this->wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }
    /// Unlike a `co_await` of the task, this leaves its result or its exception for later.
    Until ended(Deadline deadline = never) const {
        return Until([this] { return is_done(); }, deadline);
    }

    [[nodiscard]] bool await_ready() const { return is_done(); }
    void await_suspend(std::coroutine_handle<> waiter) const { ended().await_suspend(waiter); }
    Value await_resume() { return this->get(); }
};

/// Wakes the loop when `work` has returned.
[[nodiscard]] std::jthread start_worker(const std::function<void()>& work);

/// Runs `work` on a thread of its own: for filling, freeing, and whatever else may block.
template <typename Work, typename Value = std::invoke_result_t<Work>>
Task<Value> on_worker(Work work) {
    std::packaged_task<Value()> job(std::move(work));
    Task<Value> result(job.get_future());
    const std::jthread worker = start_worker(std::ref(job));
    co_await result.ended();
    co_return result.get();
}

/// Lets a task run on by itself. If it fails, that is logged.
void detach(Task<> task);

/// Handles events until `main` is done.
void run_loop(Task<>& main, const Log& log);

} // namespace service
