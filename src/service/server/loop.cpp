#include "service/server/loop.hpp"

#include "prealloc/error.hpp"

#include <sys/eventfd.h>
#include <systemd/sd-event.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <thread>

namespace service {
namespace {

void check_event_call(int status) {
    if (status < 0) {
        throw prealloc::Error("cannot wait for events: " + prealloc::errno_text(-status), -status);
    }
}

struct Loop {
    sd_event* events = nullptr;
    int worker_ended = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::list<std::pair<const Until*, std::coroutine_handle<>>> waiters;
    std::list<Task<>> detached;

    Loop() {
        const auto clear = [](sd_event_source*, int fd, std::uint32_t, void*) {
            eventfd_t count = 0;
            ::eventfd_read(fd, &count);
            return 0;
        };
        check_event_call(::sd_event_new(&events));
        check_event_call(::sd_event_add_io(events, nullptr, worker_ended, EPOLLIN, clear, nullptr));
    }

    void resume_waiters() {
        const auto is_due = [](const auto& waiter) { return waiter.first->await_ready(); };
        for (auto next = waiters.begin();
             (next = std::find_if(waiters.begin(), waiters.end(), is_due)) != waiters.end();) {
            const auto coroutine = next->second;
            waiters.erase(next);
            coroutine.resume();
        }
    }
};

/// Never destroyed: workers and tasks are still under way when the process ends.
Loop& loop() {
    static Loop& only = *new Loop;
    return only;
}

constexpr auto only_wake = [](auto... /*event*/) { return 0; };

} // namespace

void Until::await_suspend(std::coroutine_handle<> waiter) const {
    loop().waiters.emplace_back(this, waiter);
}

Trigger::Trigger(int status, sd_event_source* source) : source_(source, ::sd_event_source_unref) {
    check_event_call(status);
    if (source != nullptr) {
        check_event_call(::sd_event_source_set_enabled(source, SD_EVENT_ONESHOT));
    }
}

Trigger Trigger::readable(int fd) {
    sd_event_source* source = nullptr;
    const int status =
        fd < 0 ? 0 : ::sd_event_add_io(loop().events, &source, fd, EPOLLIN, only_wake, nullptr);
    return {status, source};
}

Trigger Trigger::writable(int fd) {
    sd_event_source* source = nullptr;
    const int status = ::sd_event_add_io(loop().events, &source, fd, EPOLLOUT, only_wake, nullptr);
    return {status, source};
}

Trigger Trigger::after(std::chrono::milliseconds time) {
    constexpr std::uint64_t accuracy_us = 1000;
    sd_event_source* source = nullptr;
    const int status = ::sd_event_add_time_relative(loop().events, &source, CLOCK_MONOTONIC,
                                                    std::chrono::microseconds(time).count(),
                                                    accuracy_us, only_wake, nullptr);
    return {status, source};
}

Trigger Trigger::signal(int number) {
    sd_event_source* source = nullptr;
    const int status = ::sd_event_add_signal(loop().events, &source, number, only_wake, nullptr);
    return {status, source};
}

bool Trigger::has_fired() const {
    return !source_ || ::sd_event_source_get_enabled(source_.get(), nullptr) == 0;
}

Until Trigger::operator co_await() const {
    return Until([this] { return has_fired(); });
}

Task<> on_worker(std::function<void()> work) {
    std::exception_ptr failure;
    std::atomic<bool> has_ended = false;
    const auto run = [&, ended = loop().worker_ended] {
        try {
            work();
        } catch (...) {
            failure = std::current_exception();
        }
        has_ended = true;
        ::eventfd_write(ended, 1);
    };
    std::jthread worker;
    try {
        worker = std::jthread(run);
    } catch (const std::system_error&) { // out of threads; holding up the loop beats losing pages
        run();
    }
    co_await Until([&] { return has_ended.load(); });
    if (failure) {
        std::rethrow_exception(failure);
    }
}

void detach(Task<> task) {
    loop().detached.push_back(std::move(task));
}

void run_loop(const Task<>& main, const Log& log) {
    for (loop().resume_waiters(); !main.is_done(); loop().resume_waiters()) {
        loop().detached.remove_if([&](const Task<>& task) {
            try {
                return task.is_done() && (task.result(), true);
            } catch (const std::exception& error) {
                log(error.what());
                return true;
            }
        });
        check_event_call(::sd_event_run(loop().events, UINT64_MAX));
    }
    main.result();
}

} // namespace service
