#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <optional>
#include <utility>

// The service's work is written as coroutines, which all run on the event loop's thread. Nothing
// else runs between two `co_await`s, so shared state needs no lock.
//
// GCC 12 miscompiles a `co_await` inside a condition, or beside a braced temporary. Give each a
// statement of its own, and named arguments.
namespace service {

/// `co_await Until(condition)` goes on once the condition holds. The loop tests it after each
/// event, and it still holds when the coroutine goes on.
class Until {
public:
    explicit Until(std::function<bool()> condition) : condition_(std::move(condition)) {}

    [[nodiscard]] bool await_ready() const { return condition_(); }
    void await_suspend(std::coroutine_handle<> waiter) const;
    void await_resume() const {}

private:
    std::function<bool()> condition_;
};

template <typename Value>
struct TaskResult {
    std::optional<Value> value;

    void return_value(Value result) { value = std::move(result); }
    Value take() { return std::move(value.value()); }
};

template <>
struct TaskResult<void> {
    void return_void() {}
    void take() {}
};

/// A coroutine that starts at once. Like a thread, it must have ended before it is destroyed.
template <typename Value = void>
class [[nodiscard]] Task {
public:
    struct promise_type : TaskResult<Value> {
        std::exception_ptr failure;

        Task get_return_object() { return Task(Handle::from_promise(*this)); }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void unhandled_exception() { failure = std::current_exception(); }
    };

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    ~Task() {
        if (handle_) {
            is_done() ? handle_.destroy() : std::terminate();
        }
    }

    [[nodiscard]] bool is_done() const { return handle_.done(); }
    /// Once it is done: returns what it returned, or throws what it threw.
    Value result() const {
        if (handle_.promise().failure) {
            std::rethrow_exception(handle_.promise().failure);
        }
        return handle_.promise().take();
    }

    auto operator co_await() const {
        struct Awaiter : Until {
            explicit Awaiter(const Task* awaited)
                : Until([awaited] { return awaited->is_done(); }), task(awaited) {}
            Value await_resume() const { return task->result(); }
            const Task* task;
        };
        return Awaiter(this);
    }

private:
    using Handle = std::coroutine_handle<promise_type>;
    explicit Task(Handle handle) : handle_(handle) {}

    Handle handle_;
};

} // namespace service
