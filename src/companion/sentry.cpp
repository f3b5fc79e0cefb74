#include "companion/sentry.hpp"

#include "prealloc/system/child.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/helper_process.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/sysroot.hpp"

#include <chrono>
#include <csignal>

#include <sys/wait.h>
#include <unistd.h>

namespace companion {
namespace {

constexpr const char* score_file = "/proc/self/oom_score_adj";

void set_score(const std::string& score) {
    try {
        prealloc::Sysroot().write(score_file, score);
    } catch (const prealloc::Error&) { // a security policy forbids it; the room is still watched
    }
}

} // namespace

Sentry::Sentry(const std::function<void()>& last_words) {
    try {
        prealloc::Pipe pipe = prealloc::make_pipe();
        pid_ = ::fork();
        if (pid_ == 0) {
            prealloc::close_all_but({pipe.read_end.get()});
            prealloc::rename_process("prealloc-sentry");
            if (prealloc::wait_readable(pipe.read_end.get(), std::chrono::milliseconds(-1))) {
                last_words();
            }
        }
        sign_of_life_ = std::move(pipe.write_end);
    } catch (const std::exception&) { // the start is worth more
    }
    if (pid_ == 0) {
        ::_exit(0);
    }
}

Sentry::~Sentry() {
    if (siginfo_t ended{}; pid_ > 0 && ::kill(pid_, SIGKILL) == 0) {
        ::waitid(P_PID, pid_, &ended, WEXITED);
    }
}

FirstToBeKilled::FirstToBeKilled() : before_(prealloc::Sysroot().text_or_empty(score_file)) {
    set_score("1000");
}

FirstToBeKilled::~FirstToBeKilled() {
    set_score(before_);
}

} // namespace companion
