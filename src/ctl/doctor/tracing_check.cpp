#include "ctl/doctor/checks.hpp"
#include "libvirt/account.hpp"
#include "survey/program.hpp"
#include "survey/qemu_features.hpp"
#include "survey/tracing.hpp"

#include <csignal>

#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

namespace doctor {

Findings check_tracing(const CheckContext& context) {
    Findings findings;
    const auto warn = [&](const std::string& cause, const std::string& cure, auto... remedy) {
        findings.emplace_back("tracing", Level::warning,
                              cause + ", so QEMU fills its memory itself" + cure, remedy...);
    };
    const auto account = libvirt::qemu_account(context.user);
    const bool may_trace_any = account && account->uid == 0 && !account->is_libvirts;
    if (const auto scope = survey::ptrace_scope(); scope > 2) {
        warn("Yama forbids all tracing", "; set kernel.yama.ptrace_scope to 1, and reboot");
    } else if (scope == 2 && !may_trace_any) {
        warn("Yama lets only root trace", "", Remedy{Cure::lower_ptrace_scope});
    } else if (prealloc::Sysroot()
                   .text_or_empty("/sys/fs/selinux/booleans/deny_ptrace")
                   .starts_with('1')) {
        warn("SELinux forbids tracing", "", Remedy{Cure::allow_ptrace});
    } else if (!survey::try_tracing().empty()) {
        warn("a seccomp filter, a policy or a debugger forbids tracing here",
             "; allow ptrace, process_vm_writev and move_pages");
    }
    try {
        const std::string program = context.real_qemu(survey::native_qemu_name());
        if (const std::string why =
                survey::why_unsafe_to_trace(program, survey::probe_features(program));
            !why.empty()) {
            warn(why, fmt::format("; name a plain QEMU with qemu = \"PATH\" in {}",
                                  context.configuration.path));
        }
    } catch (const std::exception&) { // the check of QEMU says so
    }
    if (findings.empty()) {
        findings.emplace_back("tracing", Level::ok, "QEMU can be held while its memory is filled");
    }
    return findings;
}

} // namespace doctor
