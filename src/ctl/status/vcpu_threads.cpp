// With `-name debug-threads=on`, as under libvirt, a vCPU thread is named "CPU 3/KVM". Without it
// all threads have one name, and are told apart by what they do. QEMU's threads start with their
// signals blocked, and only a KVM vCPU unblocks SIGUSR1, by which it is kicked. (It takes SIGBUS
// too, but only on x86 and Arm, where QEMU passes memory errors on to the guest.) A TCG vCPU either
// runs or sleeps on a futex with no time-out, which I/O threads and workers do not. Either way,
// QEMU makes them in order of their index.
#include "ctl/status/vcpu_threads.hpp"

#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <csignal>

#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/syscall.h>

namespace status {
namespace {

struct Thread {
    int id = 0;
    std::string directory;
    prealloc::ProcessStatus status;

    [[nodiscard]] RunningVcpu as_vcpu(std::size_t index) const {
        return {static_cast<int>(index), id, status.ids("Cpus_allowed_list")};
    }
};

/// All but the main thread, oldest first.
std::vector<Thread> read_threads(const prealloc::Sysroot& root, int pid) {
    std::vector<Thread> threads;
    for (const auto id : root.numbered(fmt::format("/proc/{}/task", pid), "")) {
        const std::string directory = fmt::format("/proc/{}/task/{}", pid, id);
        prealloc::ProcessStatus status(directory, root);
        if (static_cast<int>(id) != pid && status.exists()) {
            threads.push_back({static_cast<int>(id), directory, std::move(status)});
        }
    }
    // An id below the process's own was given out after the counter wrapped round.
    std::stable_partition(threads.begin(), threads.end(),
                          [&](const Thread& each) { return each.id > pid; });
    return threads;
}

std::vector<RunningVcpu> all_on(const Thread& thread, std::size_t count) {
    std::vector<RunningVcpu> vcpus;
    for (std::size_t index = 0; index < std::max<std::size_t>(count, 1); ++index) {
        vcpus.push_back(thread.as_vcpu(index));
    }
    return vcpus;
}

std::vector<RunningVcpu> by_name(const std::vector<Thread>& threads, const ThreadHints& hints) {
    std::map<std::uint64_t, RunningVcpu> by_index;
    for (const Thread& thread : threads) {
        const auto name = thread.status.text("Name");
        const auto words = prealloc::split(name, " /");
        if (name.starts_with("ALL CPUs/")) {
            return all_on(thread, hints.vcpus);
        }
        // A thread that a vCPU starts inherits its name, so the oldest counts.
        if (const auto index = words.size() == 3 && words[0] == "CPU"
                                   ? prealloc::parse_number(words[1])
                                   : std::nullopt) {
            by_index.try_emplace(*index, thread.as_vcpu(*index));
        }
    }
    std::vector<RunningVcpu> vcpus;
    vcpus.reserve(by_index.size());
    for (auto& [index, vcpu] : by_index) {
        vcpus.push_back(std::move(vcpu));
    }
    return vcpus;
}

std::vector<RunningVcpu> by_kvm_signals(const std::vector<Thread>& threads) {
    constexpr std::uint64_t taken = 1U << (SIGUSR1 - 1);
    constexpr std::uint64_t never_taken = 1U << (SIGTERM - 1);
    std::vector<RunningVcpu> vcpus;
    for (const Thread& thread : threads) {
        const auto blocked = thread.status.bits("SigBlk");
        if ((blocked & (taken | never_taken)) == never_taken) {
            vcpus.push_back(thread.as_vcpu(vcpus.size()));
        }
    }
    return vcpus;
}

bool runs_or_waits_untimed(const prealloc::Sysroot& root, const Thread& thread) {
    const std::string call = root.text_or_empty(thread.directory + "/syscall");
    const auto words = prealloc::split(call, " \n");
    if (words.size() < 5) { // "running", or stopped outside a system call
        return !words.empty();
    }
    return words[0] == std::to_string(SYS_futex) && words[4] == "0x0";
}

std::vector<RunningVcpu> by_tcg_habits(const prealloc::Sysroot& root,
                                       const std::vector<Thread>& threads,
                                       const ThreadHints& hints) {
    std::vector<RunningVcpu> vcpus;
    const Thread* last = nullptr;
    const auto most = hints.vcpus != 0 ? hints.vcpus : threads.size();
    // The RCU thread and the thread contexts wait in the same way, but are made first.
    for (auto at = 1 + hints.thread_contexts; at < threads.size() && vcpus.size() < most; ++at) {
        if (runs_or_waits_untimed(root, threads[at])) {
            last = &threads[at];
            vcpus.push_back(last->as_vcpu(vcpus.size()));
        }
    }
    return last != nullptr && vcpus.size() == 1 ? all_on(*last, hints.vcpus) : vcpus;
}

} // namespace

void find_vcpus(const prealloc::Sysroot& root, const ThreadHints& hints, RunningGuest& guest) {
    const std::vector<Thread> threads = read_threads(root, guest.pid);
    guest.vcpus = by_name(threads, hints);
    if (guest.vcpus.empty()) {
        guest.vcpus = by_kvm_signals(threads);
        if (guest.vcpus.empty()) {
            guest.vcpus = by_tcg_habits(root, threads, hints);
        }
        guest.vcpus_inferred = true;
    }
}

} // namespace status
