// The companion holds QEMU and fills its memory, keeps the pools locked until QEMU has its pages,
// times the start, fills behind the guest, and pins. It ends when nothing of that is left. Once it
// has let go of QEMU it only asks and listens, so nothing that happens to it can harm the guest.

#include "launch/companion.hpp"

#include "launch/background_fill.hpp"
#include "launch/child.hpp"
#include "launch/lock_holder.hpp"
#include "launch/pinning.hpp"
#include "launch/tracing.hpp"
#include "plan/steps.hpp"
#include "prealloc/affinity.hpp"
#include "prealloc/byte_locks.hpp"
#include "prealloc/progress_deadline.hpp"
#include "qemu/processes.hpp"

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>

namespace launch {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using plan::Kind;

/// The kernel kills us when the pipe's last writer has gone, even if we are stopped.
void die_with(int lifeline) {
    if (lifeline < 0) {
        return;
    }
    ::fcntl(lifeline, F_SETOWN, ::getpid());
    ::fcntl(lifeline, F_SETSIG, SIGKILL);
    ::fcntl(lifeline, F_SETFL, O_ASYNC);
}

/// What else a script has started has inherited the claims, and may outlive QEMU.
void free_claims(int claims) {
    prealloc::unlock_bytes(claims, {0, prealloc::largest_id + 1});
}

void free_claims_after(const prealloc::Descriptor& qemu, int claims) {
    if (qemu && wait_readable(qemu.get(), -1ms)) {
        free_claims(claims);
        ::_exit(0);
    }
}

class Companion : Errand {
public:
    Companion(const Errand& errand, prealloc::Descriptor monitor, Handshake& handshake,
              std::optional<BackgroundFill>& behind)
        : Errand(errand), plan_(outcome.plan), facts_(inputs.facts), monitor_(std::move(monitor)),
          handshake_(handshake), behind_(behind) {
        ::tcgetattr(STDERR_FILENO, &terminal_);
    }

    void run(pid_t launcher, int lifeline) {
        const prealloc::Descriptor script =
            facts_.restrictions.runs_a_script ? watch_process(launcher) : prealloc::Descriptor();
        if (plan_.fills_in_place() && !hold_and_fill()) {
            return;
        }
        owed.reset();
        if (!(behind_ || plan_.checks_libvirts_pins) ||
            inputs.guest.daemonizes) { // a daemon's caller waits for these to close
            silence_standard_streams();
        }
        if (plan_.qemu_takes_pages) {
            wait_for_qemus_pages(lock, plan_.qemu_demand(), [&](auto pause) {
                monitor_.listen(pause);
                return monitor_.has_answered() ? std::nullopt
                                               : std::optional(monitor_.peer().value_or(launcher));
            });
        }
        lock = {};
        die_with(lifeline);
        const auto start = Clock::now();
        if (!await_answer(script.get())) {
            return;
        }
        if (plan_.is_timed) {
            reporter.answered(outcome);
        }
        if (behind_ || plan_.pins_vcpus() || plan_.checks_libvirts_pins) {
            accompany_guest(start);
        }
    }

private:
    /// False if there is no guest to go on with.
    bool hold_and_fill() {
        auto hold = handshake_.attach(inputs.guest.daemonizes, plan_.holds_qemu());
        if (!hold) {
            return false;
        }
        RamBlocks blocks(plan_);
        prealloc::ProgressDeadline stuck(prealloc::PoolLock::patience);
        const Hold::End end = hold->run_until_mapped(blocks, [&] {
            if (stuck.has_passed(0)) { // QEMU may be waiting for a client
                lock = {};
            }
            return !handshake_.is_dismissed() && !monitor_.has_answered();
        });
        handshake_.hang_up();
        outcome.phases.end("map");
        if (end != Hold::End::held) {
            return hold->has_become_qemu() && go_on_unheld(end);
        }
        std::array<std::vector<Target>, 2> targets; // now, and in the background
        for (std::size_t index = 0; index < blocks.addresses().size(); ++index) {
            if (const plan::BackendPlan& item = plan_.backends[index]; item.is_in_place()) {
                targets.at(item.in_background ? 1 : 0)
                    .push_back({&item, blocks.addresses()[index]});
            }
        }
        if (behind_) {
            behind_->aim_at(targets[1]);
        }
        if (plan_.holds_qemu()) {
            fill_while_held(*hold, targets[0]);
        }
        hold->release();
        return true;
    }

    /// QEMU has ended, or is up although we never saw its RAM. Its own preallocation is then all
    /// that is left.
    bool go_on_unheld(Hold::End end) {
        const bool has_ended = end == Hold::End::qemu_ended;
        if (has_ended) { // QEMU's own message is the one to read
            silence_standard_streams();
        }
        plan_.warnings.push_back(has_ended ? plan::Notice{Kind::ended_unfilled}
                                           : plan::Notice{Kind::not_held, {have_qemu_fill()}});
        const bool is_untold = plan_.holds_qemu() || !has_ended;
        for (plan::BackendPlan& item : plan_.backends) {
            if (item.is_in_place() && !has_ended) {
                item.action = plan::Action::delegate;
                item.method = plan::Method::none;
                item.in_background = false;
                item.reason = "it could not be held";
                item.is_fallback = true;
            }
        }
        if (behind_) {
            outcome.background->state = "stopped";
            outcome.background->note = "QEMU could not be held";
            behind_->finish();
            behind_.reset();
            outcome.background.reset();
        }
        if (is_untold) {
            reporter.concluded(outcome);
        }
        return !has_ended;
    }

    /// Returns how that went.
    std::string have_qemu_fill() {
        try {
            for (const plan::BackendPlan& item : plan_.backends) {
                if (item.is_in_place()) {
                    monitor_.preallocate(item.backend.id);
                }
            }
            return "has preallocated it itself";
        } catch (const prealloc::Error& error) {
            return std::string("it is not filled: ") + error.what();
        }
    }

    /// Returns only if the guest may run. The work is on another thread, so that a signal to QEMU
    /// is heeded even while a terminal holds that up.
    void fill_while_held(Hold& hold, const std::vector<Target>& targets) {
        const QemuProcess qemu(hold.pid());
        borrow_cpus();
        std::atomic<bool> may_go_on = true;
        auto filling = std::async(std::launch::async, [&] {
            fill_in_place(targets, qemu, facts_.host, outcome, [&](const auto& progress) {
                lock.show_progress(done_bytes(progress));
                if (owed) {
                    owed->publish(still_owed(plan_.ordinary_pages(false), progress));
                }
                reporter.progress(progress);
                return may_go_on.load();
            });
        });
        // A worker in mid-touch would keep the pages past QEMU's end.
        const auto stop_workers = [&] {
            may_go_on = false;
            filling.wait_for(1s); // unless a terminal holds up its progress bar
        };
        for (bool has_ended = false; !has_ended;) {
            has_ended = filling.wait_for(30ms) == std::future_status::ready;
            if (hold.end_if_asked(qemu, stop_workers)) {
                give_up();
            }
        }
        try {
            filling.get();
        } catch (const prealloc::OutOfPages& error) {
            plan_.problems.push_back({Kind::ran_short, {error.what()}});
        } catch (const std::exception& error) {
            plan_.problems.push_back({Kind::fill_failed, {error.what()}});
        }
        outcome.phases.end("fill");
        tell(&Reporter::concluded);
        if (!plan_.problems.empty()) {
            hold.kill();
            give_up();
        }
    }

    /// Has the service move us out of libvirt's `emulator` cgroup, and plans the crews for the CPUs
    /// that this really gives.
    void borrow_cpus() {
        prealloc::Confinement& self = facts_.host.self;
        const prealloc::IdSet& online = facts_.host.online_cpus;
        if (!std::exchange(plan_.borrows_cpus, false) || self.allowed_cpus == online) {
            return;
        }
        try {
            service.leave_emulator_cgroup();
            self.allowed_cpus = self.cpu_mask = prealloc::reachable_cpus(online);
        } catch (const prealloc::Error& error) {
            plan_.warnings.push_back({Kind::service_lost, {error.what()}});
        }
        facts_.has_service = false;
        plan::Plan again = plan_;
        again.crews.clear();
        plan::choose_crews({inputs.guest, facts_, inputs.settings}, again);
        plan_.crews = std::move(again.crews);
    }

    void accompany_guest(Clock::time_point start) {
        const QemuProcess qemu(monitor_.peer().value_or(0));
        const auto freeing = frees_claims()
                                 ? std::async(std::launch::async, free_claims_after,
                                              watch_process(qemu.pid()), claims->descriptor())
                                 : std::future<void>();
        std::optional<Pinner> pinner;
        if (plan_.pins_vcpus()) {
            pinner.emplace(plan_, inputs.guest, inputs.facts.host, qemu, claims);
        }
        std::optional<Pinning> pinning;
        if (pinner || plan_.checks_libvirts_pins) {
            pinning.emplace(
                std::move(pinner), [this](const auto& cpus) { check_pins(cpus); }, qemu, monitor_,
                inputs.guest.processors.most);
        }
        const auto pin = [&] { return pinning && pinning->step(); };
        if (behind_) {
            pin();
            std::this_thread::sleep_for(5ms); // whoever started QEMU has its first questions now
            borrow_cpus();
            stay_with_the_crews();
            behind_->run(qemu, monitor_, facts_.host, pin);
            outcome.background->milliseconds =
                std::chrono::duration<double, std::milli>(Clock::now() - start).count();
            tell(&Reporter::filled_behind);
            behind_->finish();
            if (!plan_.checks_libvirts_pins) {
                silence_standard_streams();
            }
        }
        become_user(inputs.guest.user);
        while (pin()) {
            monitor_.listen(Pinning::interval);
        }
    }

    [[nodiscard]] bool frees_claims() const {
        return facts_.restrictions.runs_a_script && claims != nullptr &&
               inputs.settings.dedicates_cpus() && plan_.pins_vcpus();
    }

    /// False, or it throws, if QEMU has failed to start. The monitor does not close while a
    /// script's side process has it, and a script may leave its QEMU running when it ends.
    bool await_answer(int script) {
        while (script >= 0 && !monitor_.has_answered()) {
            const bool has_ended = wait_readable(script, {});
            monitor_.listen(100ms); // also the time that a QEMU has to appear after its script
            if (has_ended && !monitor_.has_answered() &&
                std::ranges::count(qemu::find_processes({}), inputs.guest.name,
                                   &qemu::Process::name) == 0) {
                if (frees_claims()) {
                    free_claims(claims->descriptor());
                }
                return false;
            }
        }
        monitor_.await_answer();
        return true;
    }

    void check_pins(const prealloc::IdSet& cpus) const {
        if (plan_.checks_libvirts_pins) {
            for (const auto& notice : plan::kept_apart(inputs, plan_, cpus)) {
                reporter.warn(notice);
            }
        }
    }

    /// The thread that watches the workers wakes often, so it too keeps off dedicated CPUs.
    void stay_with_the_crews() const {
        prealloc::IdSet cpus;
        for (const auto& [node, crew] : plan_.crews) {
            cpus |= crew.cpus;
        }
        try {
            prealloc::set_affinity(0, cpus);
        } catch (const prealloc::Error&) { // the plan has warned of that
        }
    }

    /// The log may be a pipe that nobody reads any more.
    void tell(void (Reporter::*what)(const Outcome&)) const {
        std::packaged_task<void()> telling(
            [what, told = outcome, &to = reporter] { (to.*what)(told); });
        const auto told = telling.get_future();
        std::thread(std::move(telling)).detach();
        told.wait_for(2s);
    }

    /// A QEMU that is killed cannot put its terminal back as it was.
    [[noreturn]] void give_up() const {
        if (::tcsetattr(STDERR_FILENO, TCSANOW, &terminal_) == 0) {
            ::fcntl(STDERR_FILENO, F_SETFL, terminal_flags_);
        }
        ::_exit(0);
    }

    termios terminal_{};
    int terminal_flags_ = ::fcntl(STDERR_FILENO, F_GETFL);
    plan::Plan& plan_;
    plan::Facts facts_;
    qemu::Monitor monitor_;
    Handshake& handshake_;
    std::optional<BackgroundFill>& behind_;
};

} // namespace

void start_companion(const Errand& errand, Inheritance& inheritance) {
    const plan::Plan& plan = errand.outcome.plan;
    std::optional<BackgroundFill> behind;
    if (plan.fills_in_background()) {
        behind.emplace(errand.outcome, inheritance);
    }
    if (errand.owed) { // the background fill has entries of its own from here on
        errand.owed->publish(plan.ordinary_pages(false));
    }
    auto monitor = make_socket_pair();
    qemu::ask_for_senders(monitor.first.get());
    Handshake handshake;
    const bool traces = plan.fills_in_place();
    const prealloc::Descriptor log(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));

    // What the companion holds for the guest must not outlast it.
    Pipe lifeline = behind || plan.pins_vcpus() ? make_pipe() : Pipe{};

    std::vector<int> kept = errand.lock.descriptors();
    kept.insert(kept.end(),
                {lifeline.read_end.get(), errand.owed ? errand.owed->descriptor() : -1,
                 monitor.first.get(), log.get(), traces ? handshake.companions_end() : -1,
                 errand.reporter.open_report(plan),
                 plan.pins_vcpus() && errand.claims != nullptr ? errand.claims->descriptor() : -1});
    std::ranges::copy(behind ? behind->descriptors() : std::vector<int>{},
                      std::back_inserter(kept));
    const pid_t launcher = ::getpid();
    run_detached(companion_name, kept, [&] {
        ::dup2(log.get(), STDERR_FILENO);
        ::close(log.get());
        try {
            Companion(errand, std::move(monitor.first), handshake, behind)
                .run(launcher, lifeline.read_end.get());
        } catch (const prealloc::Error& error) {
            if (!qemu::is_end_of_guest(error)) {
                throw;
            }
        }
    });
    inheritance.numbered[plan.monitor_fd] = std::move(monitor.second);
    if (lifeline.write_end) {
        inheritance.held.push_back(std::move(lifeline.write_end));
    }
    if (traces) {
        inheritance.tracer = handshake.submit();
    }
}

} // namespace launch
