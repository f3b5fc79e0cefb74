// QEMU is looked at each time that its main thread makes a thread. That is its first vCPU at the
// latest: by then all RAM is mapped and bound to its nodes, and neither the guest, VFIO nor
// mem-lock has touched it.
//
// A traced program loses its setuid bit. So the two forks of -daemonize are followed, and never a
// later one, which may be for qemu-bridge-helper.

#include "launch/hold.hpp"

#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"

#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace launch {
namespace {

constexpr int system_call_stop = SIGTRAP | 0x80;

constexpr std::uint64_t mask_of(int signal) {
    return std::uint64_t{1} << (signal - 1);
}

sigset_t only_sigchld() {
    sigset_t signals{};
    ::sigaddset(&signals, SIGCHLD);
    return signals;
}

} // namespace

Hold::Hold(pid_t launcher, bool daemonizes, bool fails_closed)
    : pid_(launcher), forks_left_(daemonizes ? 2 : 0), fails_closed_(fails_closed),
      caller_(watch_process(launcher)) {
    if (!caller_) { // it came in Linux 5.3, as did PTRACE_GET_SYSCALL_INFO
        prealloc::throw_errno("watch it with", "pidfd_open");
    }
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    const sigset_t signals = only_sigchld();
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    const long options = PTRACE_O_TRACEEXEC | (fails_closed ? PTRACE_O_EXITKILL : 0);
    if (::ptrace(PTRACE_SEIZE, launcher, 0L, options) != 0) {
        prealloc::throw_errno("hold it with", "ptrace");
    }
}

void Hold::set_options() const {
    ::ptrace(PTRACE_SETOPTIONS, pid_, 0L,
             long{PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE} |
                 (forks_left_ > 0 ? PTRACE_O_TRACEFORK : 0) |
                 (fails_closed_ ? PTRACE_O_EXITKILL : 0));
}

std::optional<int> Hold::next_stop(const std::function<bool()>& keep_waiting) {
    const sigset_t signals = only_sigchld();
    const timespec moment{0, 20'000'000};
    while (true) {
        // An ended QEMU is not reaped, so its parent hears of that only when we are done.
        siginfo_t event{};
        if (::waitid(P_PID, pid_, &event, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0) {
            return std::nullopt;
        }
        if (event.si_pid != 0) {
            return event.si_code == CLD_TRAPPED ? std::optional(event.si_status) : std::nullopt;
        }
        if (::sigtimedwait(&signals, nullptr, &moment) < 0 && !is_letting_go_ && !keep_waiting()) {
            is_letting_go_ = true;
            ::ptrace(PTRACE_INTERRUPT, pid_, 0L, 0L);
        }
    }
}

pid_t Hold::newborn() const {
    unsigned long id = 0;
    if (::ptrace(PTRACE_GETEVENTMSG, pid_, 0L, &id) == 0) {
        ::waitpid(static_cast<pid_t>(id), nullptr, __WALL);
    }
    return static_cast<pid_t>(id);
}

Hold::End Hold::run_until_mapped(RamBlocks& blocks, const std::function<bool()>& keep_waiting) {
    bool has_made_a_thread = false;
    while (const auto stop = next_stop(keep_waiting)) {
        const int event = *stop >> 8;
        const int signal = *stop & 0xff;
        if (signal == system_call_stop) {
            blocks.note_system_call(pid_);
        } else if (event == PTRACE_EVENT_EXEC) {
            has_become_qemu_ = true;
            ::ptrace(PTRACE_GETSIGMASK, pid_, sizeof(blocked_), &blocked_);
            set_options();
        } else if (event == PTRACE_EVENT_FORK) {
            const pid_t child = newborn();
            release();
            pid_ = child;
            --forks_left_;
            set_options();
        } else if (event == PTRACE_EVENT_CLONE) {
            ::ptrace(PTRACE_DETACH, newborn(), 0L, 0L);
            has_made_a_thread = true;
            if (blocks.look(pid_)) {
                return End::held;
            }
        }
        const long passed_on = event == 0 && signal != system_call_stop ? signal : 0;
        if (is_letting_go_) {
            ::ptrace(PTRACE_DETACH, pid_, 0L, passed_on);
            return End::let_go;
        }
        const bool is_suspended = event == PTRACE_EVENT_STOP && signal != SIGTRAP; // as by Ctrl-Z
        const bool is_watched = has_made_a_thread && blocks.needs_system_calls();
        const auto go_on = is_watched ? PTRACE_SYSCALL : PTRACE_CONT;
        ::ptrace(is_suspended ? PTRACE_LISTEN : go_on, pid_, 0L, passed_on);
    }
    return End::qemu_ended;
}

bool Hold::end_if_asked(const QemuProcess& qemu, const std::function<void()>& first) {
    const std::string status = qemu.status();
    const auto signals = [&](const char* label) {
        return prealloc::parse_number(prealloc::labelled_value(status, label), 16).value_or(0);
    };
    const auto endings = mask_of(SIGHUP) | mask_of(SIGINT) | mask_of(SIGQUIT) | mask_of(SIGTERM);
    // QEMU blocks every signal while it makes a thread, so its mask at exec is what counts.
    const auto pending =
        (signals("ShdPnd:") | signals("SigPnd:")) & endings & ~(signals("SigIgn:") | blocked_);
    const bool is_held = prealloc::labelled_value(status, "State:").starts_with('t');
    if (is_held && pending == 0 && !wait_readable(caller_.get(), {})) {
        return false;
    }
    first();
    // Where the signal itself ends QEMU on the spot, its parent gets the true exit status.
    if ((pending & ~signals("SigCgt:")) != 0 && !qemu.is_init()) {
        release();
    } else {
        kill();
    }
    return true;
}

void Hold::release() const {
    ::ptrace(PTRACE_DETACH, pid_, 0L, 0L);
}

void Hold::kill() const {
    ::kill(pid_, SIGKILL);
}

} // namespace launch
