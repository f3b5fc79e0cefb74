#include "launch/tracing.hpp"

#include "launch/child.hpp"
#include "launch/probe.hpp"
#include "launch/restrictions.hpp"
#include "prealloc/foreign_memory.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace launch {
namespace {

constexpr char marker = 'm';
constexpr std::string_view attached = "attached";

std::string receive(int socket) {
    std::array<char, 1024> message{};
    const ssize_t got = ::recv(socket, message.data(), message.size(), 0);
    return {message.data(), static_cast<std::size_t>(std::max<ssize_t>(got, 0))};
}

void send(int socket, std::string_view message) {
    ::send(socket, message.data(), message.size(), MSG_NOSIGNAL);
}

std::string why_untraced(const std::string& answer) {
    return "QEMU cannot be traced: " +
           (answer.empty() ? "the process that tried was killed" : answer);
}

} // namespace

std::string why_unsafe_to_trace(const std::string& program) {
    if (!is_recent_qemu(program)) { // it might run QEMU as a child, unseen and unfilled
        return program + " is a script, or no QEMU from 7.2 on";
    }
    if (struct stat status{};
        ::stat(program.c_str(), &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID)) != 0) {
        return program + " would lose its setuid or setgid bit if it were traced";
    }
    if (::getxattr(program.c_str(), "security.capability", nullptr, 0) > 0) {
        return program + " would lose its file capabilities if it were traced";
    }
    return {};
}

std::uint64_t ptrace_scope() {
    const auto text = prealloc::Sysroot().text_or_empty("/proc/sys/kernel/yama/ptrace_scope");
    return prealloc::parse_number(prealloc::trim(text)).value_or(0);
}

void read_tracing_limits(const std::string& program, const qemu::Guest& guest,
                         const plan::Settings& settings, plan::Restrictions& restrictions) {
    const bool may_trace_any = !settings.domain && has_capability(CAP_SYS_PTRACE);
    const auto scope = ptrace_scope();
    const std::string status = prealloc::Sysroot().text_or_empty("/proc/self/status");
    if (scope > (may_trace_any ? 2 : 1)) {
        restrictions.why_untraceable =
            fmt::format("Yama's ptrace_scope of {} forbids tracing QEMU", scope);
    } else if (!settings.is_forecast && prealloc::labelled_number(status, "TracerPid:") != 0) {
        restrictions.why_untraceable = "a debugger is tracing QEMU already";
    } else if (!program.empty() && restrictions.why_untraceable.empty()) {
        restrictions.why_untraceable = why_unsafe_to_trace(program);
    }
    if (!may_trace_any && !guest.user.empty()) {
        restrictions.why_out_of_reach = "QEMU changes its user, and we lack CAP_SYS_PTRACE";
    } else if (!may_trace_any && scope > 0 && guest.daemonizes) {
        restrictions.why_out_of_reach = "Yama keeps us from a QEMU that has daemonized";
    }
}

std::string try_tracing() {
    const std::uint64_t page = ::getpagesize();
    const std::vector<char> scratch(2 * page, marker); // stands in for guest memory
    const auto address =
        prealloc::pages_for(reinterpret_cast<std::uintptr_t>(scratch.data()), page) * page;
    const pid_t launcher = ::getpid();
    auto [ours, theirs] = make_socket_pair();
    ::prctl(PR_SET_PTRACER, launcher); // Yama then admits our descendants
    const pid_t child = ::fork();
    if (child == 0) {
        try {
            const prealloc::ForeignMemory memory{QemuProcess(launcher).pid(), address};
            if (!memory.populate({.count = 1}, page, page)) {
                throw prealloc::Error("the kernel does not say where its pages are");
            }
            const Hold hold(launcher, false, false);
            send(theirs.get(), attached);
        } catch (const prealloc::Error& error) {
            send(theirs.get(), error.what());
        }
        ::_exit(0);
    }
    std::string answer = child < 0 ? "cannot start a process: " + prealloc::errno_text(errno) : "";
    theirs.reset();
    if (child > 0) {
        answer = receive(ours.get());
        ::waitpid(child, nullptr, 0);
    }
    ::prctl(PR_SET_PTRACER, 0);
    // That a touch writes nothing is how the kernel works, and not a promise.
    if (std::ranges::count(scratch, marker) != std::ssize(scratch)) {
        answer = "a touch changes its memory on this kernel";
    }
    return answer == attached ? "" : why_untraced(answer);
}

Handshake::Handshake() : launcher_(::getpid()) {
    std::tie(launchers_end_, companions_end_) = make_socket_pair();
}

std::optional<Hold> Handshake::attach(bool daemonizes, bool fails_closed) const {
    send(companions_end(), std::to_string(::getpid()));
    if (receive(companions_end()).empty()) {
        return std::nullopt;
    }
    try {
        Hold hold(launcher_, daemonizes, fails_closed);
        send(companions_end(), attached);
        return hold;
    } catch (const prealloc::Error& error) {
        send(companions_end(), error.what());
        return std::nullopt;
    }
}

bool Handshake::is_dismissed() const {
    char word = 0;
    return ::recv(companions_end(), &word, 1, MSG_DONTWAIT) == 1;
}

prealloc::Descriptor Handshake::submit() {
    companions_end_.reset();
    const int socket = launchers_end_.get();
    ::prctl(PR_SET_PTRACER, prealloc::parse_number(receive(socket)).value_or(0)); // for Yama
    send(socket, "go");
    if (const std::string answer = receive(socket); answer != attached) {
        throw prealloc::Error(why_untraced(answer));
    }
    return std::move(launchers_end_);
}

void dismiss_tracer(int socket) {
    send(socket, "x");
    static_cast<void>(receive(socket));
}

} // namespace launch
