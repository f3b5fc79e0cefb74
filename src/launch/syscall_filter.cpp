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
bool may_trace = false;

/// The fork is itself a call that QEMU may not make, so a launch that needs none goes without.
bool may_need_more_calls(const qemu::Guest& guest, const plan::Settings& settings) {
    return settings.changes_the_guest() || settings.background_fill ||
           !guest.line.configs.empty() ||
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

std::string why_filter_forbids_tracing() {
    if (!has_syscall_filter() || may_trace) {
        return {};
    }
    return has_forked ? "a seccomp filter kills for tracing"
                      : "a seccomp filter may forbid tracing, which gains nothing on one node";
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
              SYS_pidfd_open, SYS_socketpair, SYS_statfs}) {
            ::syscall(call, -1L, -1L, -1L, -1L, -1L, -1L);
        }
        [[maybe_unused]] const auto told = ::write(survived.write_end.get(), "y", 1);
        for (const long call : {SYS_ptrace, SYS_process_vm_writev, SYS_getxattr, SYS_waitid}) {
            ::syscall(call, -1L, -1L, -1L, -1L, -1L, -1L);
        }
        ::_exit(::write(survived.write_end.get(), "y", 1) == 1 ? 0 : 1);
    }
    has_forked = true;
    survived.write_end.reset();
    const auto trials = prealloc::read_all(survived.read_end.get(), "a pipe", 2).size();
    ::waitpid(child, nullptr, 0);
    may_trace = trials == 2;
    if (trials == 0) {
        throw prealloc::Error("a seccomp filter would kill the launcher for placing memory or "
                              "threads; allow systemd's "
                              "@resources, or set SystemCallErrorNumber=EPERM");
    }
}

} // namespace launch
