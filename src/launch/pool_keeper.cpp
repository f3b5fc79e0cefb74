#include "launch/pool_keeper.hpp"

#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/pool_loan.hpp"
#include "prealloc/sizes.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace launch {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view grown = "grown";

/// This process's cgroups in the hierarchies through which a group of processes is killed.
std::vector<prealloc::Cgroup> killable_cgroups(const std::vector<prealloc::Mount>& mounts) {
    std::vector<prealloc::Cgroup> cgroups;
    for (const char* controller : {"", "name=systemd", "freezer", "pids"}) {
        if (auto cgroup = prealloc::find_cgroup({}, mounts, controller);
            cgroup.path.size() > 1 && (cgroup.version1 || *controller == '\0')) {
            cgroups.push_back(std::move(cgroup));
        }
    }
    return cgroups;
}

/// A kill of the guest's cgroup must not take the one process that can give the pages back.
void leave_guests_cgroups() {
    for (const auto& cgroup : killable_cgroups(prealloc::read_mounts({}))) {
        try {
            prealloc::Sysroot().write(cgroup.mount.point + "/cgroup.procs", "0");
        } catch (const prealloc::Error&) { // the plan has warned of that
        }
    }
}

bool is_in_namespace(const std::string& kind, ino_t initial) {
    struct stat status {};
    return ::stat(("/proc/self/ns/" + kind).c_str(), &status) == 0 && status.st_ino != initial;
}

void repay_in_full(prealloc::PoolLoan& loan) {
    // Pages that another guest has taken meanwhile are given back when it ends.
    for (auto pause = 5ms; !loan.owed().empty(); pause = std::min(2 * pause, 500ms)) {
        std::this_thread::sleep_for(pause);
        std::set<prealloc::PoolId> pools;
        for (const auto& [pool, pages] : loan.owed()) {
            pools.insert(pool);
        }
        const prealloc::PoolLock lock(pools);
        loan.repay();
    }
}

void keep_pages(const prealloc::PoolCounts& growth, const std::vector<int>& locks, int answer,
                int lifeline) {
    // A service manager signals all of a guest's processes at once; this one must outlast QEMU.
    for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) {
        static_cast<void>(std::signal(signal, SIG_IGN));
    }
    leave_guests_cgroups();
    prealloc::PoolLoan loan;
    std::string result(grown);
    try {
        loan.grow(growth);
    } catch (const prealloc::Error& error) {
        result = error.what();
    }
    std::for_each(locks.begin(), locks.end(), ::close);
    [[maybe_unused]] const auto heard = ::write(answer, result.data(), result.size());
    ::close(answer);
    for (char ignored = 0; result == grown && ::read(lifeline, &ignored, 1) != 0;) {
    }
    repay_in_full(loan);
}

/// What all processes together have taken from the pools.
plan::Appetite taken_from(const std::map<std::uint64_t, prealloc::Pool>& pools) {
    plan::Appetite taken;
    for (const auto& [page_size, pool] : pools) {
        taken.reserved_bytes += pool.reserved * page_size;
        for (const auto& [node, pages] : pool.nodes) {
            taken.filled_bytes += prealloc::left_after(pages.total, pages.free) * page_size;
        }
    }
    return taken;
}

bool is_sated(const plan::Appetite& appetite, const plan::Appetite& before,
              const plan::Appetite& now) {
    return now.filled_bytes >= before.filled_bytes + appetite.filled_bytes &&
           now.bytes() >= before.bytes() + appetite.bytes();
}

} // namespace

std::string what_kills_the_keeper(const prealloc::Host& host) {
    // The kernel gives the first namespace of each kind a fixed number.
    constexpr ino_t first_pid_namespace = 0xEFFFFFFC;
    constexpr ino_t first_cgroup_namespace = 0xEFFFFFFB;
    if (is_in_namespace("pid", first_pid_namespace)) {
        return "its PID namespace";
    }
    const auto cgroups = killable_cgroups(host.mounts);
    const bool is_stuck =
        std::any_of(cgroups.begin(), cgroups.end(), [](const prealloc::Cgroup& cgroup) {
            return cgroup.mount.root != "/" ||
                   ::eaccess((cgroup.mount.point + "/cgroup.procs").c_str(), W_OK) != 0;
        });
    return is_stuck || is_in_namespace("cgroup", first_cgroup_namespace) ? "its cgroup" : "";
}

prealloc::Descriptor grow_pools(const prealloc::PoolCounts& growth,
                                const prealloc::PoolLock& lock) {
    Pipe answer = make_pipe();
    Pipe lifeline = make_pipe();
    std::vector<int> kept = lock.descriptors();
    kept.insert(kept.end(), {answer.write_end.get(), lifeline.read_end.get()});
    run_detached("prealloc-keeper", kept, [&] {
        keep_pages(growth, lock.descriptors(), answer.write_end.get(), lifeline.read_end.get());
    });
    answer.write_end.reset();
    const std::string result =
        prealloc::read_all(answer.read_end.get(), "an answer", prealloc::MiB);
    if (result != grown) {
        throw prealloc::Error(result.empty() ? "the process that grows it was killed" : result);
    }
    return std::move(lifeline.write_end);
}

void hold_lock_for_qemu(const plan::Appetite& appetite, const prealloc::PoolLock& lock,
                        const std::string& user) {
    std::vector<int> kept = lock.descriptors();
    if (appetite.bytes() == 0 || kept.empty()) {
        return;
    }
    // Under -daemonize this process ends when the real one is ready, which serves as well.
    const prealloc::Descriptor qemu = watch_process(::getpid());
    const plan::Appetite before = taken_from(prealloc::read_pools({}));
    kept.push_back(qemu.get());
    run_detached("prealloc-lock", kept, [&] {
        become_user(user);
        prealloc::PoolWatch watch;
        while (!wait_readable(qemu.get(), 10ms) && !watch.stalled() &&
               !is_sated(appetite, before, taken_from(watch.pools()))) {
        }
    });
}

} // namespace launch
