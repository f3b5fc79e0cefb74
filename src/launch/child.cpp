#include "launch/child.hpp"

#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/sysroot.hpp"
#include "prealloc/text.hpp"
#include "qemu/values.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace launch {
namespace {

using prealloc::Descriptor;

void close_between(unsigned first, unsigned last) {
    if (first > last || ::syscall(SYS_close_range, first, last, 0) == 0) {
        return;
    }
    for (const auto fd : prealloc::Sysroot().numbered("/proc/self/fd", "")) { // before Linux 5.9
        if (fd >= first && fd <= last) {
            ::close(static_cast<int>(fd));
        }
    }
}

/// Or `pgrep -f` would take a helper for its guest.
void replace_arguments(std::string_view name) {
    const std::string stat = prealloc::Sysroot().text_or_empty("/proc/self/stat");
    constexpr std::size_t arg_start = 45;
    if (const auto end = prealloc::stat_number(stat, arg_start + 1)) {
        const auto length =
            prealloc::left_after(*end, prealloc::stat_number(stat, arg_start).value_or(0));
        std::fill_n(program_invocation_name, length, '\0');
        program_invocation_short_name = program_invocation_name; // syslog's tag
        name.copy(program_invocation_name, prealloc::left_after(length, 1));
    }
}

/// An inherited descriptor could hold a guest's pages, or a pipe that someone waits on.
void close_all_but(std::vector<int> kept) {
    std::sort(kept.begin(), kept.end());
    unsigned next = STDERR_FILENO + 1;
    for (const int fd : kept) {
        if (fd >= static_cast<int>(next)) {
            close_between(next, fd - 1);
            next = fd + 1;
        }
    }
    close_between(next, ~0U);
}

int wait_for_child(pid_t child) {
    int status = 0; // stays so if SIGCHLD is ignored and the kernel reaps the child
    while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

/// Returns in a new child. This process stays behind with the child's exit status, and kills the
/// child with all its descendants if `parent` ends first.
void go_on_under_a_watcher(pid_t parent) {
    sigset_t endings{};
    ::sigaddset(&endings, SIGCHLD);
    ::sigaddset(&endings, SIGHUP);
    ::sigprocmask(SIG_SETMASK, &endings, nullptr);
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGHUP);
    const pid_t child = ::getppid() == parent ? ::fork() : -1; // else it ended before the prctl
    if (child == 0) {
        ::sigprocmask(SIG_UNBLOCK, &endings, nullptr);
        return;
    }
    int status = 1;
    while (child > 0 && ::waitpid(child, &status, WNOHANG) == 0) {
        if (::sigwaitinfo(&endings, nullptr) == SIGHUP) {
            ::kill(0, SIGKILL);
        }
    }
    ::_exit(status == 0 ? 0 : 1);
}

} // namespace

void silence_standard_streams() {
    const int null = ::open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (null < 0) {
            ::close(fd);
        } else if (fd != null) {
            ::dup2(null, fd);
        }
    }
    if (null > STDERR_FILENO) {
        ::close(null);
    }
}

void run_detached(const char* name, std::vector<int> kept, const std::function<void()>& work) {
    const pid_t go_between = ::fork();
    if (go_between < 0) {
        prealloc::throw_errno("start", name);
    }
    if (go_between > 0) {
        if (wait_for_child(go_between) != 0) {
            throw prealloc::Error(std::string("cannot start ") + name);
        }
        return;
    }
    try {
        ::setsid();
        [[maybe_unused]] const int stayed = ::chdir("/");
        silence_standard_streams();
        close_all_but(std::move(kept));
        ::prctl(PR_SET_NAME, name);
        replace_arguments(name);
        // A second fork, or the process would end as a zombie under QEMU.
        if (const pid_t worker = ::fork(); worker != 0) {
            ::_exit(worker < 0 ? 1 : 0);
        }
        work();
    } catch (const std::exception& error) {
        ::syslog(LOG_DAEMON | LOG_WARNING, "%s: %s", name, error.what());
        ::_exit(1);
    }
    ::_exit(0);
}

void become_user(const std::string& user) {
    if (user.empty() || ::geteuid() != 0) {
        return;
    }
    const passwd* named = ::getpwnam(user.c_str());
    const auto ids = prealloc::split(user, ":");
    const auto id = [&](std::size_t at) {
        return ids.size() == 2 ? qemu::parse_unsigned(ids[at]) : std::nullopt;
    };
    if (named == nullptr && !(id(0) && id(1))) {
        throw prealloc::Error("there is no user " + user);
    }
    if (::setgroups(0, nullptr) != 0 || ::setgid(named != nullptr ? named->pw_gid : *id(1)) != 0 ||
        ::setuid(named != nullptr ? named->pw_uid : *id(0)) != 0) {
        prealloc::throw_errno("become user", user);
    }
}

std::optional<std::string> output_of(const std::vector<std::string>& argv,
                                     std::chrono::milliseconds limit, std::vector<int> passed,
                                     const char* file) {
    using Clock = std::chrono::steady_clock;
    Pipe pipe = make_pipe();
    const auto arguments = exec_array(argv);
    const pid_t parent = ::getpid();
    const pid_t child = ::fork();
    if (child < 0) {
        return std::nullopt;
    }
    if (child == 0) {
        silence_standard_streams();
        ::dup2(pipe.write_end.get(), STDOUT_FILENO);
        std::ranges::for_each(passed, [](int fd) { ::fcntl(fd, F_SETFD, 0); });
        close_all_but(std::move(passed));
        go_on_under_a_watcher(parent);
        ::execvp(file != nullptr ? file : arguments[0], arguments.data());
        ::_exit(1);
    }
    pipe.write_end.reset();
    const auto deadline = Clock::now() + limit;
    const auto time_left = [&] {
        return std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), {});
    };
    std::string output;
    std::array<char, 4096> block{};
    ssize_t got = 1;
    while (got > 0 && output.size() < prealloc::MiB &&
           wait_readable(pipe.read_end.get(), time_left())) {
        got = ::read(pipe.read_end.get(), block.data(), block.size());
        output.append(block.data(), std::max<ssize_t>(got, 0));
    }
    const Descriptor ended = watch_process(child);
    if (got != 0 || (ended && !wait_readable(ended.get(), time_left()))) {
        ::kill(-child, SIGKILL);
    }
    return wait_for_child(child) == 0 ? std::optional(output) : std::nullopt;
}

Pipe make_pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        prealloc::throw_errno("make a pipe");
    }
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        prealloc::throw_errno("make a socket pair");
    }
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Descriptor watch_process(int pid) {
    return Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
}

bool wait_readable(int fd, std::chrono::milliseconds limit) {
    pollfd watched{fd, POLLIN, 0};
    int ready = 0;
    do {
        ready = ::poll(&watched, 1, static_cast<int>(limit.count()));
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

std::vector<char*> exec_array(const std::vector<std::string>& argv) {
    std::vector<char*> pointers;
    pointers.reserve(argv.size() + 1);
    for (const auto& argument : argv) {
        pointers.push_back(const_cast<char*>(argument.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

} // namespace launch
