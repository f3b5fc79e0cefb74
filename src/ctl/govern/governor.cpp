#include "ctl/govern/governor.hpp"

#include "ctl/govern/cpusets.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace govern {
namespace {

using config::GovernorSettings;
using Log = std::function<void(const std::string&)>;
using prealloc::Error;
using prealloc::Sysroot;

bool exists(const Sysroot& root, const std::string& path) {
    return ::access(root.path(path).c_str(), F_OK) == 0;
}

/// `root` if it has `path`, and otherwise the running system.
Sysroot root_with(const Sysroot& root, const std::string& path) {
    return exists(root, path) ? root : Sysroot();
}

bool kernel_governs(const Sysroot& root) {
    const std::string module = "/sys/module/steal_governor";
    return exists(root_with(root, module), module);
}

void check_cgroups(const Sysroot& root, const GovernorSettings& settings, const Log& log) {
    const auto has_cpuset = [&](const std::string& cgroup) {
        return exists(root, "/sys/fs/cgroup" + cgroup + "/cpuset.cpus");
    };
    if (!prealloc::contains(root.text_or_empty("/sys/fs/cgroup/cgroup.controllers"), "cpuset") &&
        std::none_of(settings.cgroups.begin(), settings.cgroups.end(), has_cpuset)) {
        throw Error("cannot govern: /sys/fs/cgroup is not cgroup v2 with the cpuset controller; "
                    "boot with systemd.unified_cgroup_hierarchy=1");
    }
    const auto is_there = [&](const std::string& cgroup) {
        return exists(root, "/sys/fs/cgroup" + cgroup);
    };
    if (std::none_of(settings.cgroups.begin(), settings.cgroups.end(), is_there)) {
        throw Error("cannot govern: there is no cgroup " +
                    prealloc::join(settings.cgroups, " or ") +
                    " under /sys/fs/cgroup; name yours with --cgroups");
    }
    for (const auto& cgroup : settings.cgroups) {
        if (!is_there(cgroup)) {
            log("there is no cgroup " + cgroup + " yet; it is governed if it appears");
        }
    }
}

/// Sleeps between steps, unless told to stop.
class Pace {
public:
    Pace() {
        ::sigemptyset(&endings_);
        for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
            ::sigaddset(&endings_, signal);
        }
        ::sigprocmask(SIG_BLOCK, &endings_, nullptr);
        static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    }

    /// False if a signal came.
    [[nodiscard]] bool wait(std::chrono::milliseconds time) const {
        const timespec limit{time.count() / 1000, time.count() % 1000 * 1000000};
        return ::sigtimedwait(&endings_, nullptr, &limit) < 0;
    }

private:
    sigset_t endings_{};
};

class Governor {
public:
    Governor(const Sysroot& root, const GovernorSettings& settings, Cpusets& cpusets,
             const Log& log)
        : root_(root), settings_(settings), cpusets_(cpusets), log_(log), policy_(settings.marks),
          ticks_(read_ticks()) {}

    void step() {
        const std::string online_file = "/sys/devices/system/cpu/online";
        if (const Sysroot cpus = root_with(root_, online_file);
            cpus.ids(online_file) != host_.online_cpus) {
            host_ = prealloc::read_host(cpus);
            host_.cores = prealloc::read_cores(cpus, host_.online_cpus);
        }
        const IdSet& online = host_.online_cpus;
        const IdSet usable = cpusets_.usable(online);
        const StealOn steal_on = sample();
        const auto steal = steal_on(usable - withheld_);
        // Looking at every task costs, so only when a core is gone or may go.
        const bool matters = !withheld_.empty() || steal > settings_.marks.high;
        const IdSet needed =
            matters ? cpus_needed_by(cpusets_.masks_to_serve(online), withheld_) : IdSet{};
        const IdSet next = policy_.next_withheld(host_, usable, needed, withheld_, steal_on);
        cpusets_.withhold(next, online);
        if (next != withheld_) {
            const bool takes = !(next - withheld_).empty();
            log_(fmt::format("steal {:.1f}%: {} {}, leaving tasks {}", steal.value_or(0),
                             verb(takes),
                             prealloc::name_ids("CPU", takes ? next - withheld_ : withheld_ - next),
                             prealloc::name_ids("CPU", usable - next)));
        }
        withheld_ = next;
    }

private:
    [[nodiscard]] CpuTicks read_ticks() const {
        return parse_proc_stat(root_.text_or_empty("/proc/stat"));
    }

    [[nodiscard]] const char* verb(bool takes) const {
        if (settings_.dry_run) {
            return takes ? "would take" : "would give back";
        }
        return takes ? "taking" : "giving back";
    }

    StealOn sample() {
        CpuTicks now = read_ticks();
        if (now.empty()) {
            return [](const IdSet&) { return std::nullopt; };
        }
        // Below a second, ticks are too coarse to tell a pause by.
        const auto expected =
            std::max<long>(settings_.interval.count(), 1000) * ::sysconf(_SC_CLK_TCK) / 1000;
        CpuTicks before = std::exchange(ticks_, now);
        return [before = std::move(before), now = std::move(now), expected](const IdSet& cpus) {
            return steal_between(before, now, cpus, static_cast<std::uint64_t>(expected));
        };
    }

    const Sysroot& root_;
    const GovernorSettings& settings_;
    Cpusets& cpusets_;
    const Log& log_;
    Policy policy_;
    CpuTicks ticks_;
    prealloc::Host host_;
    IdSet withheld_;
};

void run_until_told(const Sysroot& root, const GovernorSettings& settings, Cpusets& cpusets,
                    const Pace& pace, const Log& log) {
    Governor governor(root, settings, cpusets, log);
    log(fmt::format("governing {} between {}% and {}% steal",
                    prealloc::join(settings.cgroups, " and "), settings.marks.low,
                    settings.marks.high));
    while (pace.wait(settings.interval) && !kernel_governs(root)) {
        try {
            governor.step();
        } catch (const Error& error) {
            // A cgroup or a CPU went away in the middle of the step; the next sees how things
            // stand.
            if (error.code() != ENOENT && error.code() != ENODEV && error.code() != EBUSY) {
                throw;
            }
        }
    }
}

} // namespace

void run_governor(const Sysroot& root, const GovernorSettings& settings, const Log& log) {
    const Pace pace;
    const Sysroot cgroup_root = root_with(root, hierarchy);
    if (!kernel_governs(root) && parse_proc_stat(root.text_or_empty("/proc/stat")).empty()) {
        throw Error("cannot read the CPUs' steal time from " + root.path("/proc/stat"));
    }
    Cpusets cpusets(cgroup_root, settings.cgroups, settings.dry_run);
    if (cpusets.recovered() > 0) {
        log("restored the cpusets that an earlier governor left narrowed");
    }
    try {
        if (!kernel_governs(root)) {
            check_cgroups(cgroup_root, settings, log);
            run_until_told(root, settings, cpusets, pace, log);
        }
    } catch (const std::exception&) {
        cpusets.withhold({}, {});
        throw;
    }
    cpusets.withhold({}, {});
    if (kernel_governs(root)) {
        log("standing down: the kernel's own steal governor is loaded");
    }
}

} // namespace govern
