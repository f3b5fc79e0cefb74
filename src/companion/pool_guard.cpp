#include "companion/pool_guard.hpp"

#include "companion/qemu_process.hpp"
#include "prealloc/system/helper_process.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "qemu/processes.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <unistd.h>

namespace companion {
namespace {

using namespace std::chrono_literals;

std::uint64_t mapped_hugepage_bytes(const std::string& process) {
    std::uint64_t bytes = 0;
    for (const auto& [start, range] : prealloc::read_mapped_ranges(process)) {
        bytes += range.is_hugetlb ? range.size : 0;
    }
    return bytes;
}

/// What the process has by its own account in /proc, which no neighbour can change.
plan::QemuDemand pages_of_process(const std::string& process, const plan::QemuDemand& demand) {
    const auto resident = prealloc::ProcessStatus(process).bytes("HugetlbPages");
    // smaps walks every page, so it is read only when nothing else is left to wait for.
    const bool rest_matters = resident >= demand.resident_bytes && resident < demand.mapped_bytes;
    return {resident, rest_matters ? mapped_hugepage_bytes(process) : resident};
}

/// Under -daemonize, the work is done by a grandchild with the same command line.
pid_t worker_of(pid_t parent, const qemu::Argv& argv) {
    for (const auto& process : qemu::find_processes({})) {

        if (process.argv == argv && process.pid != parent &&
            prealloc::ProcessStatus(prealloc::process_directory(process.pid)).number("Threads") >
                1) {
            return process.pid;
        }
    }
    return parent;
}

} // namespace

void wait_for_qemus_pages(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                          const FindQemu& find_qemu) {
    prealloc::ProgressDeadline stuck(prealloc::PoolLock::patience);
    while (const auto pid = find_qemu(10ms)) {
        const auto has = pages_of_process(QemuProcess(*pid).directory(), demand);
        const auto done = has.resident_bytes + has.mapped_bytes;
        lock.show_progress(done);
        if (stuck.has_passed(done) || (has.resident_bytes >= demand.resident_bytes &&
                                       has.mapped_bytes >= demand.mapped_bytes)) {
            return;
        }
    }
}

void start_pool_guard(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                      const qemu::Argv& argv) {
    std::vector<int> kept = lock.descriptors();
    if (kept.empty()) {
        return;
    }
    // Under -daemonize this process ends when the real one is ready, which serves as well.
    const pid_t launcher = ::getpid();
    const prealloc::Descriptor ended = prealloc::watch_process(launcher);
    const bool daemonizes = std::ranges::any_of(
        argv, [](const std::string& word) { return word.ends_with("-daemonize"); });
    kept.push_back(ended.get());
    prealloc::run_detached("prealloc-lock", kept, [&] {
        pid_t worker = launcher;
        prealloc::ProgressDeadline idle(1s); // a search of /proc is not worth it for a quick start
        wait_for_qemus_pages(lock, demand, [&](auto pause) {
            if (daemonizes && worker == launcher && idle.has_passed(0)) {
                worker = worker_of(launcher, argv);
            }
            return prealloc::wait_readable(ended.get(), pause) ? std::nullopt
                                                               : std::optional(worker);
        });
    });
}

} // namespace companion
