#include "bench/borrowed.hpp"

#include "launch/child.hpp"
#include "launch/pool_keeper.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>
#include <utility>

namespace bench {
namespace {

std::atomic<int> caught_signal = 0;
std::atomic<pid_t> newest_child = 0;

void on_interrupt(int signal) {
    caught_signal = signal;
    if (const pid_t child = newest_child; child > 0) {
        ::kill(child, SIGKILL);
    }
}

std::uint64_t persistent_pages(prealloc::PoolId id) {
    return prealloc::read_pool({}, id.page_size).on(id.node).persistent();
}

} // namespace

void catch_interrupts() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
        static_cast<void>(std::signal(signal, on_interrupt));
    }
}

void check_interrupt() {
    if (caught_signal != 0) {
        throw Interrupted(caught_signal);
    }
}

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
    newest_child = pid_;
}

Child::~Child() {
    newest_child = 0;
    if (pid_ > 0) {
        ::kill(pid_, SIGKILL);
        ::waitpid(pid_, nullptr, 0);
    }
}

void Child::require_success() {
    int status = 0;
    ::waitpid(std::exchange(pid_, -1), &status, 0);
    newest_child = 0;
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

ScratchDirectory::ScratchDirectory()
    : path_(std::filesystem::temp_directory_path() / "qemu-prealloc-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) {
        prealloc::throw_errno("create", path_);
    }
}

ScratchDirectory::~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

BorrowedPages::BorrowedPages(const prealloc::PoolCounts& growth) {
    if (growth.empty()) {
        return;
    }
    std::set<prealloc::PoolId> pools;
    std::uint64_t bytes = 0;
    for (const auto& [id, pages] : growth) {
        pools.insert(id);
        bytes += pages * id.page_size;
        before_[id] = persistent_pages(id);
    }
    try {
        prealloc::PoolLock lock(pools);
        lifeline_ = launch::grow_pools(growth, lock);
    } catch (const prealloc::Error& error) {
        throw prealloc::Error("cannot add the " + prealloc::format_size(bytes) +
                              " of hugepages that are missing: " + error.what() +
                              "; reserve them first, or choose a smaller --size");
    }
}

BorrowedPages::~BorrowedPages() {
    lifeline_.reset();
    const auto is_repaid = [](const auto& entry) {
        return persistent_pages(entry.first) <= entry.second;
    };
    try {
        for (prealloc::PoolWatch watch;
             !std::all_of(before_.begin(), before_.end(), is_repaid) && !watch.stalled();) {
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        }
    } catch (const prealloc::Error&) { // the pages go back whether or not we can watch
    }
}

} // namespace bench
