#include "ctl/status/contention.hpp"

#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <stdexcept>
#include <thread>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace status {
namespace {

using Clock = std::chrono::steady_clock;
using prealloc::IdSet;
using prealloc::Sysroot;

constexpr double worth_a_word = 10; // percent

/// One reading of a thread's `schedstat`.
struct Times {
    int pid = 0;
    std::uint64_t ran_ns = 0;
    std::uint64_t waited_ns = 0;
    Clock::time_point when;
    /// Of a vCPU that is runnable: how often it has slept, and its CPU time in clock ticks.
    std::optional<std::pair<std::uint64_t, std::uint64_t>> awake = {};
};
using Reading = std::map<int, Times>;

/// A thread's share of the sample, in percent.
struct Usage {
    int pid = 0;
    double ran = 0;
    double waited = 0;
};

void read_thread(const Sysroot& root, int pid, int thread, Reading& into) {
    const std::string text =
        root.text_or_empty(fmt::format("/proc/{}/task/{}/schedstat", pid, thread));
    if (const auto fields = prealloc::split(text, " \n"); fields.size() >= 2) {
        into[thread] = {pid, prealloc::parse_number(fields[0]).value_or(0),
                        prealloc::parse_number(fields[1]).value_or(0), Clock::now()};
    }
}

Reading read_all_threads(const Sysroot& root) {
    Reading reading;
    for (const auto pid : root.numbered("/proc", "")) {
        try {
            for (const auto thread : root.numbered(fmt::format("/proc/{}/task", pid), "")) {
                read_thread(root, static_cast<int>(pid), static_cast<int>(thread), reading);
            }
        } catch (const std::runtime_error&) { // hidden from this user
        }
    }
    return reading;
}

/// A field of a thread's `stat`, counted from the one after its name; nothing if it has ended.
std::optional<std::uint64_t> stat_field(const Sysroot& root, int pid, int thread,
                                        std::size_t field) {
    const std::string stat = root.text_or_empty(fmt::format("/proc/{}/task/{}/stat", pid, thread));
    return prealloc::stat_number(stat, field);
}

Reading read_with_vcpus(const Sysroot& root, const std::vector<RunningGuest>& guests) {
    constexpr std::size_t user_time = 11;
    Reading reading = read_all_threads(root);
    for (const auto& guest : guests) {
        for (const auto& vcpu : guest.vcpus) {
            const prealloc::ProcessStatus status(
                fmt::format("/proc/{}/task/{}", guest.pid, vcpu.thread), root);
            if (reading.contains(vcpu.thread) && status.text("State").starts_with('R')) {
                reading[vcpu.thread].awake = {
                    status.number("voluntary_ctxt_switches"),
                    stat_field(root, guest.pid, vcpu.thread, user_time).value_or(0) +
                        stat_field(root, guest.pid, vcpu.thread, user_time + 1).value_or(0)};
            }
        }
    }
    return reading;
}

/// The kernel books a wait only when it ends, so a starved thread shows none. But one that never
/// slept has waited whenever it did not run. Under `nohz_full`, only the ticks show that it ran.
std::uint64_t least_wait_ns(const Times& before, const Times& after) {
    if (!before.awake || !after.awake || before.awake->first != after.awake->first) {
        return 0;
    }
    const std::uint64_t tick_ns = 1'000'000'000 / ::sysconf(_SC_CLK_TCK);
    const auto ran = std::max(prealloc::left_after(after.ran_ns, before.ran_ns),
                              (after.awake->second - before.awake->second) * tick_ns);
    const std::chrono::nanoseconds elapsed = after.when - before.when;
    return prealloc::left_after(elapsed.count(), ran == 0 ? 0 : ran + 2 * tick_ns);
}

std::map<int, Usage> sample(const Sysroot& root, const std::vector<RunningGuest>& guests,
                            std::chrono::milliseconds time) {
    const Reading before = read_with_vcpus(root, guests);
    std::this_thread::sleep_for(time);
    std::map<int, Usage> usage;
    for (const auto& [thread, after] : read_with_vcpus(root, guests)) {
        if (const auto first = before.find(thread); first != before.end()) {
            const std::chrono::duration<double, std::nano> elapsed =
                after.when - first->second.when;
            const auto percent = [&](std::uint64_t later, std::uint64_t earlier) {
                return std::min(100.0,
                                100 * static_cast<double>(prealloc::left_after(later, earlier)) /
                                    elapsed.count());
            };
            usage[thread] = {after.pid, percent(after.ran_ns, first->second.ran_ns),
                             std::max(percent(after.waited_ns, first->second.waited_ns),
                                      percent(least_wait_ns(first->second, after), 0))};
        }
    }
    return usage;
}

/// The CPU that a thread last ran on; -1 if it has ended.
int last_cpu(const Sysroot& root, int pid, int thread) {
    constexpr std::size_t processor = 36;
    const auto cpu = stat_field(root, pid, thread, processor);
    return cpu ? static_cast<int>(*cpu) : -1;
}

/// The tasks that compete for one CPU.
struct Queue {
    std::vector<std::string> waiting;
    std::vector<std::string> others;
    IdSet guests;
    IdSet intruders;          ///< processes that are no vCPU
    bool is_confined = false; ///< a waiting vCPU may not use every CPU
};

std::string advice(int cpu, const Queue& queue, const prealloc::Host& host,
                   std::size_t busy_threads) {
    if (!queue.intruders.empty() && host.online_cpus.size() > 1 && queue.is_confined) {
        return fmt::format("move each other process off it, as with 'taskset -acp {} {}'",
                           (host.online_cpus - IdSet{cpu}).to_string(), queue.intruders.front());
    }
    if (queue.is_confined && busy_threads <= host.online_cpus.size()) {
        return "give each vCPU a CPU of its own with --pin one-to-one, or widen its mask";
    }
    return "the host has more busy threads than CPUs: run fewer vCPUs, or 'qemu-prealloc govern' "
           "in the guests";
}

} // namespace

std::vector<Finding> measure_steal(const Sysroot& root, const prealloc::Host& host,
                                   std::vector<RunningGuest>& guests,
                                   std::chrono::milliseconds time) {
    std::map<int, Usage> usage =
        guests.empty() ? std::map<int, Usage>{} : sample(root, guests, time);
    std::map<int, Queue> queues;
    std::map<int, std::string> vcpu_names;
    for (auto& guest : guests) {
        for (auto& vcpu : guest.vcpus) {
            if (!usage.contains(vcpu.thread)) {
                continue;
            }
            vcpu.steal_percent = usage[vcpu.thread].waited;
            const auto [name, is_new] = vcpu_names.try_emplace(
                vcpu.thread, fmt::format("vCPU {} of {}", vcpu.index, guest.label()));
            if (is_new && *vcpu.steal_percent >= worth_a_word) {
                Queue& queue = queues[last_cpu(root, guest.pid, vcpu.thread)];
                queue.waiting.push_back(fmt::format("{} waited {:.0f}% of the time", name->second,
                                                    *vcpu.steal_percent));
                queue.guests.insert(guest.pid);
                queue.is_confined = queue.is_confined || !vcpu.cpus.includes(host.online_cpus);
            }
        }
    }
    queues.erase(-1);
    std::erase_if(usage, [](const auto& entry) {
        return entry.second.ran < worth_a_word / 2 || entry.second.pid == ::getpid();
    });
    for (const auto& [thread, used] : usage) {
        const bool is_vcpu = vcpu_names.contains(thread);
        const auto queue = queues.find(last_cpu(root, used.pid, thread));
        if (queue == queues.end() || (is_vcpu && used.waited >= worth_a_word)) {
            continue;
        }
        const std::string name =
            root.text_or_empty(fmt::format("/proc/{}/task/{}/comm", used.pid, thread));
        queue->second.others.push_back(
            is_vcpu ? vcpu_names[thread]
                    : fmt::format("{} (PID {})", prealloc::trim(name), used.pid));
        const auto is_its_guest = [pid = used.pid](const auto& guest) { return guest.pid == pid; };
        if (std::none_of(guests.begin(), guests.end(), is_its_guest)) {
            queue->second.intruders.insert(used.pid);
        }
    }
    std::vector<Finding> findings;
    findings.reserve(queues.size());
    for (const auto& [cpu, queue] : queues) {
        findings.push_back(
            {"contended-cpu", queue.guests,
             fmt::format("CPU {} is contended: {}{}; {}", cpu, prealloc::join(queue.waiting, ", "),
                         queue.others.empty()
                             ? ""
                             : ", sharing it with " + prealloc::join(queue.others, ", "),
                         advice(cpu, queue, host, usage.size()))});
    }
    return findings;
}

} // namespace status
