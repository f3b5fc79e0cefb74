#include "ctl/govern/task_pins.hpp"

#include "prealloc/system/affinity.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"

#include <filesystem>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>

namespace govern {
namespace {

namespace fs = std::filesystem;

/// False under a copy of /sys, whose thread ids are not this host's.
bool has_real_tasks(const prealloc::Sysroot& root, const std::string& cgroup) {
    struct statfs system {};
    return ::statfs(root.path(hierarchy + cgroup).c_str(), &system) == 0 &&
           system.f_type == CGROUP2_SUPER_MAGIC;
}

IdSet effective_cpus(const prealloc::Sysroot& root, std::string cgroup) {
    while (true) {
        const std::string text = root.text_or_empty(hierarchy + cgroup + "/cpuset.cpus.effective");
        if (!text.empty() || cgroup.empty()) {
            return IdSet::parse(text).value_or(IdSet{});
        }
        cgroup.erase(cgroup.rfind('/'));
    }
}

/// Visits each real thread outside the root cgroup, with its mask and its cpuset.
void visit_threads(const prealloc::Sysroot& root,
                   const std::function<void(int, const IdSet&, const IdSet&)>& visit) {
    walk_cgroups(root, "", [&](const std::string& cgroup) {
        if (!cgroup.empty() && has_real_tasks(root, cgroup)) {
            const IdSet cpuset = effective_cpus(root, cgroup);
            for (const auto& [thread, mask] : thread_masks(root, cgroup)) {
                visit(thread, mask, cpuset);
            }
        }
    });
}

/// Reading a CPU's own `online` file waits for its hot-plug to end, cpusets and masks included.
std::string settled_cpu_states() {
    const prealloc::Sysroot live;
    std::string states;
    for (const auto cpu : live.numbered("/sys/devices/system/cpu", "cpu")) {
        states += live.text_or_empty(fmt::format("/sys/devices/system/cpu/cpu{}/online", cpu));
    }
    return states;
}

TaskPins look_for_pins(const prealloc::Sysroot& root, const TaskPins& known) {
    TaskPins pins;
    visit_threads(root, [&](int thread, const IdSet& mask, const IdSet& cpuset) {
        if (const auto earlier = known.find(thread);
            earlier != known.end() && earlier->second.seen == mask) {
            pins.insert(*earlier);
        } else if (!mask.empty() && !mask.includes(cpuset)) {
            pins[thread] = {mask, mask};
        }
    });
    return pins;
}

} // namespace

void walk_cgroups(const prealloc::Sysroot& root, const std::string& cgroup,
                  const std::function<void(const std::string&)>& visit) {
    for (std::vector<std::string> waiting{cgroup}; !waiting.empty();) {
        const std::string next = std::move(waiting.back());
        waiting.pop_back();
        visit(next);
        std::error_code gone;
        for (fs::directory_iterator entry(root.path(hierarchy + next), gone);
             entry != fs::directory_iterator(); entry.increment(gone)) {
            if (entry->is_directory(gone)) {
                waiting.push_back(next + "/" + entry->path().filename().string());
            }
        }
    }
}

std::map<int, IdSet> thread_masks(const prealloc::Sysroot& root, const std::string& cgroup) {
    const bool is_real = has_real_tasks(root, cgroup);
    const std::string threads = root.text_or_empty(hierarchy + cgroup + "/cgroup.threads");
    std::map<int, IdSet> masks;
    for (const auto word : prealloc::split(threads, "\n")) {
        const auto thread = static_cast<int>(prealloc::parse_number(word).value_or(0));
        try {
            if (is_real && thread != 0) {
                masks[thread] = prealloc::get_affinity(thread);
            } else {
                masks[thread] = prealloc::ProcessStatus(prealloc::process_directory(thread), root)
                                    .ids("Cpus_allowed_list");
            }
        } catch (const prealloc::Error&) { // it has ended
        }
    }
    return masks;
}

TaskPins find_task_pins(const prealloc::Sysroot& root, const TaskPins& known) {
    // During a hot-plug, masks and cpusets change at different moments, and every task looks
    // pinned.
    for (std::string before = settled_cpu_states();;) {
        TaskPins pins = look_for_pins(root, known);
        const std::string after = settled_cpu_states();
        if (std::exchange(before, after) == after) {
            return pins;
        }
    }
}

void restore_task_pins(const prealloc::Sysroot& root, TaskPins& pins) {
    visit_threads(root, [&](int thread, const IdSet& mask, const IdSet& cpuset) {
        const auto pin = pins.find(thread);
        if (pin == pins.end()) {
            return;
        }
        try {
            const bool kernel_kept_it = mask == (pin->second.wanted & cpuset);
            pin->second.seen =
                kernel_kept_it ? mask : prealloc::set_affinity(thread, pin->second.wanted);
        } catch (const prealloc::Error&) { // it has ended, or none of its CPUs is online
            pin->second.seen = mask;
        }
    });
}

} // namespace govern
