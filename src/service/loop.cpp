#include "service/loop.hpp"

#include "prealloc/system/error.hpp"
#include "service/words.hpp"

#include <algorithm>
#include <csignal>
#include <list>

#include <sys/eventfd.h>
#include <systemd/sd-event.h>

namespace service {
namespace {

void check_event_call(int status) {
    if (status < 0) {
        throw prealloc::Error("cannot wait for events: " + prealloc::errno_text(-status), -status);
    }
}

constexpr auto only_wake = [](auto... /*event*/) { return 0; };

struct Loop {
    sd_event* events = nullptr;
    int worker_ended = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::list<std::pair<Until, std::coroutine_handle<>>> waiters;
    std::list<Task<>> detached;

    Loop() {
        check_event_call(::sd_event_new(&events));
        check_event_call(::sd_event_add_io(events, nullptr, worker_ended, EPOLLIN | EPOLLET,
                                           only_wake, nullptr));
        // The first timer takes a descriptor, and there may be none left when one is needed.
        check_event_call(
            ::sd_event_add_time(events, nullptr, CLOCK_MONOTONIC, 0, 0, only_wake, nullptr));
    }

    void resume_waiters() {
        const auto is_due = [](const auto& waiter) { return waiter.first.await_ready(); };
        for (auto next = waiters.begin();
             (next = std::ranges::find_if(waiters, is_due)) != waiters.end();) {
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

/// Every source is for one shot, which switches it off.
bool has_fired(const std::shared_ptr<sd_event_source>& source) {
    return source && ::sd_event_source_get_enabled(source.get(), nullptr) == 0;
}

} // namespace

Deadline after(std::chrono::milliseconds time) {
    return Deadline::clock::now() + time;
}

Until::Until(Condition condition, Deadline deadline, int fd, std::uint32_t events)
    : condition_(std::move(condition)) {
    sd_event_source* source = nullptr;
    if (deadline != never) {
        constexpr std::uint64_t accuracy_us = 1000;
        const auto due = std::chrono::ceil<std::chrono::microseconds>(deadline.time_since_epoch());
        check_event_call(::sd_event_add_time(loop().events, &source, CLOCK_MONOTONIC, due.count(),
                                             accuracy_us, only_wake, nullptr));
        timer_.reset(source, ::sd_event_source_unref);
    }
    if (fd >= 0) {
        check_event_call(::sd_event_add_io(loop().events, &source, fd, events, only_wake, nullptr));
        descriptor_.reset(source, ::sd_event_source_unref);
        check_event_call(::sd_event_source_set_enabled(source, SD_EVENT_ONESHOT));
    }
}

bool Until::await_ready() const {
    return has_fired(timer_) || await_resume();
}

void Until::await_suspend(std::coroutine_handle<> waiter) const {
    loop().waiters.emplace_back(*this, waiter);
}

bool Until::await_resume() const {
    return has_fired(descriptor_) || condition_();
}

Until readable(int fd, Deadline deadline) {
    return Until([fd] { return fd < 0; }, deadline, fd);
}

Events::Events(std::initializer_list<int> signals) {
    const auto note = [](sd_event_source*, const signalfd_siginfo* signal, void* self) {
        static_cast<Events*>(self)->pending_.insert(std::to_string(signal->ssi_signo));
        return 0;
    };
    for (const int signal : signals) {
        sigset_t blocked{};
        ::sigaddset(&blocked, signal);
        ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
        sd_event_source* source = nullptr;
        check_event_call(::sd_event_add_signal(loop().events, &source, signal, note, this));
        sources_.emplace_back(source, ::sd_event_source_unref);
    }
}

void Events::watch_directory(const char* path) {
    const auto note = [](sd_event_source*, const inotify_event* event, void* self) {
        static_cast<Events*>(self)->pending_.emplace(event->len > 0 ? event->name : "");
        return 0;
    };
    if (sd_event_source* source = nullptr;
        ::sd_event_add_inotify(loop().events, &source, path, IN_MOVED_TO | IN_DELETE, note, this) >=
        0) {
        sources_ = {{source, ::sd_event_source_unref}};
    }
}

std::jthread start_worker(const std::function<void()>& work) {
    try {
        return std::jthread([work, ended = loop().worker_ended] {
            work();
            ::eventfd_write(ended, 1);
        });
    } catch (const std::system_error&) { // out of threads; better block the loop than lose pages
        work();
        return {};
    }
}

void detach(Task<> task) {
    loop().detached.push_back(std::move(task));
}

void run_loop(Task<>& main, const Log& log) {
    for (loop().resume_waiters(); !main.is_done(); loop().resume_waiters()) {
        loop().detached.remove_if([&](Task<>& task) {
            try {
                return task.is_done() && (task.get(), true);
            } catch (const std::exception& error) {
                log(error.what());
                return true;
            }
        });
        check_event_call(::sd_event_run(loop().events, UINT64_MAX));
    }
    main.get();
}

} // namespace service
