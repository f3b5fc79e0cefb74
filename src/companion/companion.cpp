// The companion's jobs, in order: hold QEMU, fill, verify and let go (cold_fill); keep the pools
// locked until QEMU has its pages (pool_guard); time the start; fill behind the guest
// (background_fill); pin (pinner). It ends when none is left. Once it has let go of QEMU it only
// asks and listens, so nothing that happens to it can harm the guest.
#include "companion/companion.hpp"

#include "companion/background_fill.hpp"
#include "companion/cold_fill.hpp"
#include "companion/pinner.hpp"
#include "companion/pool_guard.hpp"
#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/helper_process.hpp"
#include "prealloc/system/pipes.hpp"
#include "qemu/processes.hpp"
#include "qemu/values.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <future>
#include <tuple>

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

namespace companion {
namespace {

using namespace std::chrono_literals;

/// The kernel kills us when the pipe's last writer has gone, even if we are stopped.
void die_with(int lifeline) {
    if (lifeline < 0) {
        return;
    }
    ::fcntl(lifeline, F_SETOWN, ::getpid());
    ::fcntl(lifeline, F_SETSIG, SIGKILL);
    ::fcntl(lifeline, F_SETFL, O_ASYNC);
}

/// A wrapper script's other children inherit the claims, and may outlive QEMU.
void free_claims(int claims) {
    prealloc::unlock_bytes(claims, {0, prealloc::largest_id + 1});
}

void free_claims_after(const prealloc::Descriptor& qemu, int claims) {
    if (qemu && prealloc::wait_readable(qemu.get(), -1ms)) {
        free_claims(claims);
        ::_exit(0);
    }
}

/// Gives up root as QEMU's `-runas` does. `user` is a name or UID:GID, or empty.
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

/// The companion's ends of what ties it to the launcher and to QEMU.
struct Ends {
    pid_t launcher;
    prealloc::Descriptor monitor;
    prealloc::Descriptor lifeline;
    Handshake handshake;
    std::optional<BackgroundFill> background;
};

bool must_free_claims(const Start& start) {
    return start.facts.restrictions.runs_a_script && start.claims &&
           start.settings.dedicates_cpus();
}

void keep_pools_locked(Start& start, qemu::Monitor& monitor, pid_t launcher) {
    if (const plan::Plan& plan = start.outcome.plan; plan.qemu_takes_pages) {
        wait_for_qemus_pages(start.lock, plan.qemu_demand(), [&](auto pause) {
            monitor.listen(pause);
            return monitor.has_answered() ? std::nullopt
                                          : std::optional(monitor.peer().value_or(launcher));
        });
    }
    start.lock = {};
}

/// False, or it throws, if QEMU has failed to start. The monitor does not close while a script's
/// side process has it, and a script may leave its QEMU running when it ends.
bool await_answer(Start& start, qemu::Monitor& monitor, const prealloc::Descriptor& script) {
    while (script && !monitor.has_answered()) {
        const bool has_ended = prealloc::wait_readable(script.get(), {});
        monitor.listen(100ms); // also the time that a QEMU has to appear after its script
        if (has_ended && !monitor.has_answered() &&
            std::ranges::count(qemu::find_processes({}), start.guest.name, &qemu::Process::name) ==
                0) {
            if (must_free_claims(start)) {
                free_claims(start.claims->descriptor());
            }
            return false;
        }
    }
    if (const std::string qmp_error = monitor.await_queued(); !qmp_error.empty()) {
        start.outcome.plan.warnings.push_back(
            plan::notice("QEMU could not preallocate its memory: {}", qmp_error));
        // The guest would die later, where plain QEMU would have given up at once.
        if (prealloc::contains(qmp_error, "preallocating memory failed")) {
            start.outcome.plan.problems.push_back(
                plan::notice("QEMU is ended, as it would have ended itself for that"));
        }
    }
    return true;
}

/// The jobs that go on while the guest runs.
void fill_behind_and_pin(Start& start, std::optional<BackgroundFill>& background,
                         qemu::Monitor& monitor, report::WhileRunning report) {
    const plan::Plan& plan = start.outcome.plan;
    const QemuProcess qemu(monitor.peer().value_or(0));
    const auto freeing = must_free_claims(start) ? std::async(std::launch::async, free_claims_after,
                                                              prealloc::watch_process(qemu.pid()),
                                                              start.claims->descriptor())
                                                 : std::future<void>();
    std::optional<Pinner> pinner;
    if (plan.pins_vcpus()) {
        pinner.emplace(start, qemu, monitor,
                       [&](const std::string& why) { report.pin_failed(start.outcome, why); });
    }
    const auto pin = [&] { return pinner && pinner->step(); };
    if (background) {
        background->run(start, qemu, monitor, pin);
        report.background_fill_ended(start.outcome);
        background->publish();
        prealloc::silence_standard_streams();
    }
    become_user(start.guest.user);
    while (pin()) {
        monitor.listen(Pinner::interval);
    }
}

void do_jobs(Start start, Ends ends, report::WhileHeld report) {
    const plan::Plan& plan = start.outcome.plan;
    qemu::Monitor monitor(std::move(ends.monitor));
    const prealloc::Descriptor script = start.facts.restrictions.runs_a_script
                                            ? prealloc::watch_process(ends.launcher)
                                            : prealloc::Descriptor();

    auto released = plan.fills_in_place()
                        ? hold_and_fill(start, ends.handshake, monitor, std::move(report))
                        : Released{std::move(report).skip_report(), {}};
    if (!released) {
        return;
    }
    if (ends.background && released->background) {
        ends.background->aim_at(std::move(*released->background), plan);
    } else if (ends.background) {
        std::exchange(ends.background, {})->cancel("QEMU could not be held");
    }
    if (!ends.background) {
        start.owed.reset();
    }
    // A daemon's caller waits for these to close, as it would wait for QEMU's own preallocation.
    const bool reports_the_fill = ends.background && !start.guest.daemonizes;
    if (!reports_the_fill && !monitor.has_queued_preallocation()) {
        prealloc::silence_standard_streams();
    }

    keep_pools_locked(start, monitor, ends.launcher);
    die_with(ends.lifeline.get());
    if (!await_answer(start, monitor, script)) {
        return;
    }
    if (!plan.problems.empty()) {
        std::move(released->report).ended(start.outcome);
        ::kill(monitor.peer().value_or(ends.launcher), SIGKILL);
        return;
    }
    report::WhileRunning running = std::move(released->report).answered(start.outcome);
    if (!reports_the_fill) {
        prealloc::silence_standard_streams();
    }
    if (ends.background || plan.pins_vcpus()) {
        fill_behind_and_pin(start, ends.background, monitor, std::move(running));
    }
}

} // namespace

Links start_companion(Start start, report::Outcome& outcome, report::WhileHeld report) {
    const plan::Plan& plan = outcome.plan;
    Links links;
    Ends ends{::getpid(), {}, {}, {}, {}};
    std::tie(ends.monitor, links.monitor) = prealloc::make_socket_pair();
    qemu::ask_for_senders(ends.monitor.get());
    if (plan.fills_in_background()) {
        ends.background.emplace(outcome, links.for_qemu);
    }
    if (ends.background || plan.pins_vcpus()) { // what the companion has must not outlast the guest
        prealloc::Pipe lifeline = prealloc::make_pipe();
        ends.lifeline = std::move(lifeline.read_end);
        links.for_qemu.push_back(std::move(lifeline.write_end));
    }
    const prealloc::Descriptor log(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));

    std::vector<int> kept = start.lock.descriptors();
    kept.insert(kept.end(),
                {ends.lifeline.get(), ends.monitor.get(), log.get(), report.descriptor(),
                 plan.fills_in_place() ? ends.handshake.companions_end() : -1,
                 start.owed ? start.owed->descriptor() : -1,
                 start.claims ? start.claims->descriptor() : -1});
    std::ranges::copy(ends.background ? ends.background->descriptors() : std::vector<int>{},
                      std::back_inserter(kept));
    prealloc::run_detached("prealloc-companion", kept, [&] {
        ::dup2(log.get(), STDERR_FILENO);
        ::close(log.get());
        start.outcome = std::move(outcome);
        try {
            do_jobs(std::move(start), std::move(ends), std::move(report));
        } catch (const prealloc::Error& error) {
            if (!qemu::is_end_of_guest(error)) {
                throw;
            }
        }
    });
    if (plan.fills_in_place()) {
        links.tracer = ends.handshake.submit();
    }
    return links;
}

} // namespace companion
