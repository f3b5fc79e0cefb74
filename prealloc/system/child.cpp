#include "prealloc/system/child.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/sysroot.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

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

namespace prealloc {
namespace {

void close_between(unsigned first, unsigned last) {
    if (first > last || ::syscall(__NR_close_range, first, last, 0) == 0) {
        return;
    }
    for (const auto fd : Sysroot().numbered("/proc/self/fd", "")) { // before Linux 5.9
        if (fd >= first && fd <= last) {
            ::close(static_cast<int>(fd));
        }
    }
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

int wait_for_child(pid_t child) {
    int status = 0; // stays so if SIGCHLD is ignored and the kernel reaps the child
    while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

void close_all_but(const std::set<int>& kept) {
    unsigned next = STDERR_FILENO + 1;
    for (const int fd : kept) {
        if (fd >= static_cast<int>(next)) {
            close_between(next, fd - 1);
            next = fd + 1;
        }
    }
    close_between(next, ~0U);
}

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

pid_t spawn(const std::vector<std::string>& argv, const SpawnOptions& options) {
    // Allocated before the fork, since another thread may hold the allocator's lock across it.
    const auto arguments = exec_array(argv);
    std::set<int> numbers;
    for (const auto& [number, fd] : options.descriptors) {
        numbers.insert(number);
    }
    const pid_t child = ::fork();
    if (child != 0) {
        return child;
    }
    silence_standard_streams();
    for (const auto& [number, fd] : options.descriptors) {
        ::dup2(fd, number);
        ::fcntl(number, F_SETFD, 0);
    }
    close_all_but(numbers);
    options.before_exec();
    ::execvp(options.file != nullptr ? options.file : arguments[0], arguments.data());
    ::_exit(1);
}

std::optional<std::string> try_in_child(const std::function<std::string()>& attempt) {
    Pipe answer = make_pipe();
    const pid_t child = ::fork();
    if (child < 0) {
        throw_errno("start a process");
    }
    if (child == 0) {
        ::prctl(PR_SET_DUMPABLE, 0); // a seccomp filter's kill would leave a core file
        static_cast<void>(std::signal(SIGSYS, SIG_DFL));
        std::string result;
        try {
            result = attempt();
        } catch (const std::exception& error) {
            result = error.what();
        }
        result += '\n';
        ::_exit(::write(answer.write_end.get(), result.data(), result.size()) < 0 ? 1 : 0);
    }
    answer.write_end.reset();
    const std::string result = read_all(answer.read_end.get(), "a child's answer", MiB);
    wait_for_child(child);
    return result.empty() ? std::nullopt : std::optional(result.substr(0, result.size() - 1));
}

std::optional<std::string> output_of(const std::vector<std::string>& argv,
                                     std::chrono::milliseconds limit,
                                     const std::vector<int>& passed, const char* file) {
    using Clock = std::chrono::steady_clock;
    Pipe pipe = make_pipe();
    SpawnOptions options{{{STDOUT_FILENO, pipe.write_end.get()}},
                         [parent = ::getpid()] { go_on_under_a_watcher(parent); },
                         file};
    for (const int fd : passed) {
        options.descriptors[fd] = fd;
    }
    const pid_t child = spawn(argv, options);
    if (child < 0) {
        return std::nullopt;
    }
    pipe.write_end.reset();
    const auto deadline = Clock::now() + limit;
    const auto time_left = [&] {
        return std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), {});
    };
    std::string output;
    std::array<char, 4096> block{};
    ssize_t got = 1;
    while (got > 0 && output.size() < MiB && wait_readable(pipe.read_end.get(), time_left())) {
        got = ::read(pipe.read_end.get(), block.data(), block.size());
        output.append(block.data(), std::max<ssize_t>(got, 0));
    }
    const Descriptor ended = watch_process(child);
    if (got != 0 || (ended && !wait_readable(ended.get(), time_left()))) {
        ::kill(child, SIGKILL); // it may not have made its group yet
        ::kill(-child, SIGKILL);
    }
    return wait_for_child(child) == 0 ? std::optional(output) : std::nullopt;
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

} // namespace prealloc
