#include "launch/lock_holder.hpp"

#include "launch/child.hpp"
#include "prealloc/progress_deadline.hpp"
#include "prealloc/text.hpp"
#include "status/running_guest.hpp"

#include <unistd.h>

#include <algorithm>

namespace launch {
namespace {

using namespace std::chrono_literals;

std::uint64_t mapped_hugepage_bytes(const std::string& process) {
    std::uint64_t bytes = 0;
    std::uint64_t size = 0;
    const std::string mappings = prealloc::Sysroot().text_or_empty(process + "/smaps");
    for (const auto line : prealloc::split(mappings, "\n")) {
        size = line.starts_with("Size:") ? prealloc::labelled_number(line, "Size:") * prealloc::KiB
                                         : size;
        bytes += line.starts_with("VmFlags:") && prealloc::contains(line, " ht") ? size : 0;
    }
    return bytes;
}

/// What the process has by its own account in /proc, which no neighbour can change.
plan::QemuDemand pages_of_process(const std::string& process, const plan::QemuDemand& demand) {
    const std::string status = prealloc::Sysroot().text_or_empty(process + "/status");
    const auto resident = prealloc::labelled_number(status, "HugetlbPages:") * prealloc::KiB;
    // smaps walks every page, so it is read only when nothing else is left to wait for.
    const bool rest_matters = resident >= demand.resident_bytes && resident < demand.mapped_bytes;
    return {resident, rest_matters ? mapped_hugepage_bytes(process) : resident};
}

/// Under -daemonize, the work is done by a grandchild with the same command line.
std::string worker_of(const std::string& parent, const qemu::Argv& argv) {
    for (const auto& process : status::find_qemu_processes({})) {
        std::string directory = "/proc/" + std::to_string(process.pid);
        const std::string status = prealloc::Sysroot().text_or_empty(directory + "/status");
        if (process.argv == argv && directory != parent &&
            prealloc::labelled_number(status, "Threads:") > 1) {
            return directory;
        }
    }
    return parent;
}

} // namespace

void hold_lock_for_qemu(prealloc::PoolLock& lock, const plan::QemuDemand& demand,
                        const qemu::Argv& argv) {
    std::vector<int> kept = lock.descriptors();
    if (kept.empty()) {
        return;
    }
    // Under -daemonize this process ends when the real one is ready, which serves as well.
    const prealloc::Descriptor qemu = watch_process(::getpid());
    const std::string self = own_proc_directory();
    const bool daemonizes = std::ranges::any_of(
        argv, [](const std::string& word) { return word.ends_with("-daemonize"); });
    kept.push_back(qemu.get());
    run_detached("prealloc-lock", kept, [&] {
        std::string worker = self;
        prealloc::ProgressDeadline stuck(prealloc::PoolLock::patience);
        prealloc::ProgressDeadline idle(1s);
        while (!wait_readable(qemu.get(), 10ms)) {
            const auto has = pages_of_process(worker, demand);
            const auto done = has.resident_bytes + has.mapped_bytes;
            lock.show_progress(done);
            if (stuck.has_passed(done) || (has.resident_bytes >= demand.resident_bytes &&
                                           has.mapped_bytes >= demand.mapped_bytes)) {
                return;
            }
            if (daemonizes && worker == self && idle.has_passed(done)) {
                worker = worker_of(self, argv);
            }
        }
    });
}

} // namespace launch
