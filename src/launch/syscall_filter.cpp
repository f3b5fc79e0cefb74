// A filter cannot be read without privileges, and systemd's kill by default. So a child makes each
// call first, with arguments that do nothing.

#include "launch/syscall_filter.hpp"

#include "launch/child.hpp"
#include "prealloc/affinity.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/descriptor.hpp"
#include "prealloc/error.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace launch {
namespace {

bool has_forked = false;

/// The fork is itself a call that QEMU may not make, so a launch that needs none goes without.
bool may_need_more_calls(const qemu::Guest& guest, const plan::Settings& settings) {
    return settings.changes_the_guest() || !guest.line.configs.empty() ||
           std::any_of(guest.backends.begin(), guest.backends.end(),
                       [](const qemu::Backend& backend) {
                           return backend.hugetlb || !backend.mem_path.empty() ||
                                  !backend.policy.nodes.empty();
                       }) ||
           prealloc::read_node_ids({}).size() > 1 ||
           prealloc::get_affinity() != prealloc::Sysroot().ids(prealloc::register_file);
}

} // namespace

bool has_syscall_filter() {
    return ::prctl(PR_GET_SECCOMP) > 0;
}

bool has_forked_under_filter() {
    return has_forked;
}

void require_harmless_filter(const qemu::Guest& guest, const plan::Settings& settings) {
    if (!has_syscall_filter() || !may_need_more_calls(guest, settings)) {
        return;
    }
    Pipe survived = make_pipe();
    const pid_t child = ::fork();
    if (child < 0) {
        prealloc::throw_errno("try out the seccomp filter");
    }
    if (child == 0) {
        ::prctl(PR_SET_DUMPABLE, 0);
        static_cast<void>(std::signal(SIGSYS, SIG_DFL));
        for (const long call :
             {SYS_sched_setaffinity, SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind,
              SYS_move_pages, SYS_flock, SYS_memfd_create, SYS_ftruncate, SYS_linkat,
              SYS_pidfd_open, SYS_inotify_init1, SYS_socketpair, SYS_statfs}) {
            ::syscall(call, -1L, -1L, -1L, -1L, -1L, -1L);
        }
        ::_exit(::write(survived.write_end.get(), "y", 1) == 1 ? 0 : 1);
    }
    has_forked = true;
    survived.write_end.reset();
    const bool has_survived = !prealloc::read_all(survived.read_end.get(), "a pipe", 1).empty();
    ::waitpid(child, nullptr, 0);
    if (!has_survived) {
        throw prealloc::Error("a seccomp filter would kill the launcher for placing memory or "
                              "threads; allow systemd's "
                              "@resources, or set SystemCallErrorNumber=EPERM");
    }
}

} // namespace launch
