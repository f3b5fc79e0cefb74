#include "ctl/bench/child.hpp"

#include "ctl/bench/interrupts.hpp"
#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sysroot.hpp"
#include "prealloc/text.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

namespace bench {

Child::Child(const std::vector<std::string>& argv, int passed)
    : errors_(::memfd_create("stderr", MFD_CLOEXEC)) {
    check_interrupt();
    const auto arguments = launch::exec_array(argv);
    pid_ = errors_ ? ::fork() : -1;
    if (pid_ < 0) {
        prealloc::throw_errno("start", argv.at(0));
    }
    if (pid_ == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::setpgid(0, 0); // so that Ctrl-C reaches us alone, and we tidy up in order
        const int null = ::open("/dev/null", O_RDWR | O_CLOEXEC);
        ::dup2(null, STDIN_FILENO);
        ::dup2(null, STDOUT_FILENO);
        ::dup2(errors_.get(), STDERR_FILENO);
        if (passed >= 0) {
            ::dup2(passed, passed_as);
            ::fcntl(passed_as, F_SETFD, 0);
        }
        ::execvp(arguments[0], arguments.data());
        ::_exit(1);
    }
    kill_on_interrupt(pid_);
}

Child::~Child() {
    kill_on_interrupt(0);
    if (pid_ > 0) {
        ::kill(pid_, SIGKILL);
        ::waitpid(pid_, nullptr, 0);
    }
}

void Child::require_success() {
    int status = 0;
    ::waitpid(std::exchange(pid_, -1), &status, 0);
    kill_on_interrupt(0);
    check_interrupt();
    if (status != 0) {
        throw prealloc::Error(last_words());
    }
}

std::string Child::last_words() const {
    const std::string text =
        prealloc::Sysroot().text_or_empty(prealloc::descriptor_path(errors_.get()));
    const auto lines = prealloc::split(text, "\n");
    return lines.empty() ? "it said nothing" : std::string(lines.back());
}

} // namespace bench
