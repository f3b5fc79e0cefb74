#include "prealloc/host/cores.hpp"

#include "prealloc/system/text.hpp"

#include <algorithm>

namespace prealloc {
namespace {

std::string cpu_directory(int cpu) {
    return "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
}

IdSet l3_sharers(const Sysroot& root, int cpu) {
    for (const char* index : {"3", "2", "4"}) { // the usual place first
        const std::string cache = cpu_directory(cpu) + "/cache/index" + index;
        if (root.number(cache + "/level") == 3) {
            return root.ids(cache + "/shared_cpu_list").value_or(IdSet{});
        }
    }
    return {};
}

void find_caches(const Sysroot& root, std::vector<Core>& cores) {
    std::vector<IdSet> caches;
    for (auto& core : cores) {
        const int cpu = core.cpus.front();
        const auto known = std::find_if(caches.begin(), caches.end(),
                                        [&](const IdSet& cache) { return cache.contains(cpu); });
        if (known != caches.end()) {
            core.cache = known->front();
        } else if (auto sharers = l3_sharers(root, cpu); !sharers.empty()) {
            core.cache = sharers.front();
            caches.push_back(std::move(sharers));
        }
    }
}

/// Marks cores whose `speed` is well under the best. False if that tells none apart.
template <typename Speed>
bool mark_slow(std::vector<Core>& cores, const Speed& speed) {
    // Like cores differ by a few percent in their top clock; that is no reason to cross a cache.
    constexpr std::uint64_t slow_percent = 85;
    std::vector<std::uint64_t> speeds;
    for (const auto& core : cores) {
        speeds.push_back(speed(core));
        if (speeds.back() == 0) {
            return false;
        }
    }
    const auto best = *std::max_element(speeds.begin(), speeds.end());
    for (std::size_t at = 0; at < cores.size(); ++at) {
        cores[at].slow = speeds[at] * 100 < best * slow_percent;
    }
    return std::any_of(cores.begin(), cores.end(), [](const Core& core) { return core.slow; });
}

void find_slow_cores(const Sysroot& root, std::vector<Core>& cores) {
    const IdSet atoms = root.ids("/sys/devices/cpu_atom/cpus").value_or(IdSet{});
    const auto by_kind = [&](const Core& core) {
        return atoms.contains(core.cpus.front()) ? 1 : 2;
    };
    const auto by_file = [&](const char* name) {
        return [&root, name](const Core& core) {
            const auto text = root.text_or_empty(cpu_directory(core.cpus.front()) + name);
            return parse_number(trim(text)).value_or(0);
        };
    };
    // Where the kernel says nothing, the cores with fewer threads are the small ones.
    const auto by_threads = [](const Core& core) { return core.cpus.size(); };
    if (!mark_slow(cores, by_kind) && !mark_slow(cores, by_file("/cpu_capacity")) &&
        !mark_slow(cores, by_file("/cpufreq/cpuinfo_max_freq"))) {
        mark_slow(cores, by_threads);
    }
}

} // namespace

std::vector<Core> read_cores(const Sysroot& root, const IdSet& online) {
    std::vector<Core> cores;
    IdSet seen;
    for (const int cpu : online) {
        if (seen.contains(cpu)) {
            continue;
        }
        const auto siblings = root.ids(cpu_directory(cpu) + "/topology/thread_siblings_list");
        Core core{((siblings.value_or(IdSet{}) & online) - seen) | IdSet{cpu}};
        for (const int thread : core.cpus) {
            seen.insert(thread);
        }
        cores.push_back(std::move(core));
    }
    if (!cores.empty()) {
        find_caches(root, cores);
        find_slow_cores(root, cores);
    }
    return cores;
}

} // namespace prealloc
