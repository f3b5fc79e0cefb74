#include "companion/cold_fill.hpp"

#include "companion/adjust.hpp"
#include "companion/sentry.hpp"
#include "companion/verify.hpp"
#include "plan/model/task_limits.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "survey/spare_threads.hpp"

#include <chrono>

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

namespace companion {
namespace {

using namespace std::chrono_literals;

/// The start cannot go on. The message says why.
struct Ended {
    plan::Notice why;
};

/// A QEMU that is killed cannot put its terminal back as it was.
class Terminal {
public:
    Terminal() { ::tcgetattr(STDERR_FILENO, &modes_); }

    void restore() const {
        if (::tcsetattr(STDERR_FILENO, TCSANOW, &modes_) == 0) {
            ::fcntl(STDERR_FILENO, F_SETFL, flags_);
        }
    }

private:
    termios modes_{};
    int flags_ = ::fcntl(STDERR_FILENO, F_GETFL);
};

/// True if our processes may take threads that QEMU needs, by a count that is fresh.
bool is_in_qemus_way(const Start& start) {
    const auto wanted = plan::threads_to_start(start.guest);
    return survey::spare_threads(start.facts.host.mounts, start.guest, wanted) < wanted;
}

/// Where QEMU has the backends, once it is held; nothing if it has ended.
std::optional<Targets> run_until_held(Start& start, Hold& hold, const Handshake& handshake,
                                      qemu::Monitor& monitor) {
    const plan::Plan& plan = start.outcome.plan;
    RamBlocks blocks(plan);
    prealloc::ProgressDeadline stuck(prealloc::PoolLock::patience);
    prealloc::ProgressDeadline next_count(100ms);
    const Hold::End end = hold.run_until_mapped(blocks, [&] {
        if (stuck.has_passed(0)) { // QEMU may be waiting for a client
            start.lock = {};
        }
        if (next_count.has_passed(0)) {
            next_count = prealloc::ProgressDeadline(100ms);
            if (is_in_qemus_way(start)) {
                throw prealloc::Error(
                    "the limit on processes no longer leaves room for the companion");
            }
        }
        return !handshake.is_dismissed() && !monitor.has_answered();
    });
    start.outcome.phases.end("map");
    if (end == Hold::End::qemu_ended || !hold.has_become_qemu()) {
        return std::nullopt;
    }
    if (end == Hold::End::impatient) {
        throw prealloc::Error("QEMU did not map its memory as expected, so it was not held (use "
                              "--no-handover with this QEMU)");
    }
    return blocks.targets();
}

void fill_while_held(const Targets& targets, Start& start, const Hold& hold,
                     report::WhileHeld& report) {
    const QemuProcess qemu(hold.pid());
    const auto end_if_asked = [&] {
        if (const std::string why = hold.why_asked_to_end(qemu); !why.empty()) {
            throw Ended{plan::notice("QEMU ends before the guest runs: {}", why)};
        }
    };
    borrow_cpus(start);
    try {
        follow_qemu(start, qemu);
        fill_and_verify(targets, qemu, start, [&](const prealloc::FillProgress& progress) {
            end_if_asked();
            start.lock.show_progress(done_bytes(progress));
            report.progress(progress);
            return true;
        });

    } catch (const prealloc::OutOfPages& error) {
        end_if_asked();
        throw Ended{plan::notice("{}, so QEMU is ended before the guest runs: another program has "
                                 "taken pages, or a cgroup's limit was reached; 'qemu-prealloc "
                                 "plan' with the same line says what is short",
                                 error.what())};
    } catch (const std::exception&) {
        end_if_asked();
        throw;
    }
    end_if_asked();
    start.outcome.phases.end("fill");
}

/// Gives the backends that were to be filled in place back to QEMU, as its line had them.
void leave_to_qemu(Start& start, qemu::Monitor& monitor, const std::string& why) {
    plan::Plan& plan = start.outcome.plan;
    bool is_any_asked = false;
    for (plan::BackendPlan& item : plan.backends) {
        if (!item.is_in_place()) {
            continue;
        }
        const bool is_asked = item.backend.prealloc == true || item.moved_to_hugepages;
        item.action = is_asked ? plan::Action::delegate : plan::Action::leave;
        item.method = plan::Method::none;
        item.in_background = false;
        item.reason = "the fill has failed";
        item.is_fallback = true;
        start.outcome.placement.erase(item.backend.id);
        is_any_asked |= is_asked;
        if (is_asked) {
            monitor.queue_preallocation(item.backend.id);
        }
    }
    plan.warnings.push_back(plan::notice("{} as {}",
                                         is_any_asked ? "QEMU preallocates the memory itself,"
                                                      : "the rest of the memory is not filled,",
                                         why));
    start.outcome.background.reset();
}

} // namespace

std::optional<Released> hold_and_fill(Start& start, Handshake& handshake, qemu::Monitor& monitor,
                                      report::WhileHeld report) {
    plan::Plan& plan = start.outcome.plan;
    const bool fills_while_held = plan.fills_while_held();
    const Terminal terminal;
    std::optional<Hold> hold = handshake.attach(start.guest.daemonizes, fills_while_held);
    if (!hold) {
        return std::nullopt;
    }
    std::optional<Sentry> sentry;
    if (fills_while_held) {
        sentry.emplace([&] {
            terminal.restore();
            report.ended("the companion was killed while it held QEMU, so QEMU is ended before the "
                         "guest runs; if memory ran out, the kernel's log says so");
        });
    }
    try {
        const auto targets = run_until_held(start, *hold, handshake, monitor);
        if (!targets) {
            hold->release();
            handshake.hang_up();
            if (fills_while_held && hold->has_become_qemu()) {
                prealloc::silence_standard_streams(); // QEMU's own message is the one to read
                plan.warnings.push_back(plan::notice("QEMU ended before its memory was filled"));
                static_cast<void>(std::move(report).report_fill(start.outcome));
            }
            return std::nullopt;
        }
        handshake.hang_up();
        Targets now;
        Targets background;
        for (const Target& target : *targets) {
            (target.item->in_background ? background : now).push_back(target);
        }
        if (fills_while_held) {
            fill_while_held(now, start, *hold, report);
        }
        Released released{fills_while_held ? std::move(report).report_fill(start.outcome)
                                           : std::move(report).skip_report(),
                          background};
        hold->release();
        return released;
    } catch (const Ended& ended) {
        start.outcome.phases.end("fill");
        plan.problems.push_back(ended.why);
        std::move(report).ended(start.outcome);
        sentry.reset();
        hold->end(QemuProcess(hold->pid()));
        terminal.restore();
        return std::nullopt;
    } catch (const std::exception& error) {
        sentry.reset();
        try {
            leave_to_qemu(start, monitor, error.what());
        } catch (const prealloc::Error& failure) {
            plan.warnings.push_back(plan::notice("the memory is not filled: {}", failure.what()));
        }
        Released released{std::move(report).report_fill(start.outcome), std::nullopt};
        const bool must_end = is_in_qemus_way(start);
        if (must_end) {
            monitor.leave();
        }
        hold->release();
        return must_end ? std::nullopt : std::optional(std::move(released));
    }
}

} // namespace companion
