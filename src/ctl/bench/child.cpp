#include "ctl/bench/child.hpp"

#include "ctl/bench/interrupts.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"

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
    prealloc::SpawnOptions options{
        {{STDERR_FILENO, errors_.get()}}, [] {
            ::prctl(PR_SET_PDEATHSIG, SIGKILL);
            ::setpgid(0, 0); // so that Ctrl-C reaches us alone, and we tidy up in order
        }};
    if (passed >= 0) {
        options.descriptors[passed_as] = passed;
    }
    pid_ = errors_ ? prealloc::spawn(argv, options) : -1;
    if (pid_ < 0) {
        prealloc::throw_errno("start", argv.at(0));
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
