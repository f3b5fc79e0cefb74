// Guest cores are seated on host cores, so that guest siblings are host siblings. Host cores fall
// into grades: empty before shared, then CPU 0's after the rest, then those with memory of their
// own, then isolated before not, then fast before slow. Each round
// takes the best grade that can seat the largest waiting guest core, picks one L3 cache within
// that grade, and seats one guest core on each host core there. A guest core that no host core
// can hold is cut in two.
#include "plan/cpus/dedicated.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace plan {
namespace {

struct HostCore {
    std::vector<int> free;
    std::size_t foreign_threads = 0;
    std::size_t own_threads = 0;
    bool isolated = false;
    bool slow = false;
    int cache = 0;
    int node = 0;
    bool goes_last = false;
    bool lacks_memory = false;

    [[nodiscard]] auto grade() const {
        return std::tuple(foreign_threads > 0, foreign_threads + own_threads, goes_last,
                          lacks_memory, !isolated, slow);
    }
};

/// The vCPU indexes of one guest core.
using GuestCore = std::vector<int>;

std::vector<HostCore> host_cores(const IdSet& free, const prealloc::Host& host,
                                 const IdSet& foreign, const IdSet& own, const IdSet& last) {
    std::map<int, int> node_of;
    for (const auto& [id, node] : host.nodes) {
        for (const int cpu : node.cpus) {
            node_of[cpu] = id;
        }
    }
    std::vector<HostCore> cores;
    for (const auto& core : host.cores) {
        HostCore seats{{}, 0, 0, false, core.slow, core.cache, node_of[core.cpus.front()]};
        for (const int cpu : core.cpus) {
            seats.foreign_threads += foreign.contains(cpu) ? 1 : 0;
            seats.own_threads += own.contains(cpu) ? 1 : 0;
            if (free.contains(cpu)) {
                seats.free.push_back(cpu);
            }
        }
        seats.goes_last = !(core.cpus & last).empty();
        seats.lacks_memory =
            host.nodes.contains(seats.node) && !host.nodes.at(seats.node).has_memory;
        const auto is_isolated = [&](int cpu) { return host.isolated_cpus.contains(cpu); };
        std::stable_partition(seats.free.begin(), seats.free.end(), is_isolated);
        seats.isolated = !seats.free.empty() && is_isolated(seats.free.front());
        cores.push_back(std::move(seats));
    }
    return cores;
}

std::vector<GuestCore> guest_cores(const std::vector<qemu::Vcpu>& vcpus) {
    std::map<int, GuestCore> by_core;
    for (const auto& vcpu : vcpus) {
        by_core[vcpu.guest_core].push_back(vcpu.index);
    }
    std::vector<GuestCore> cores;
    cores.reserve(by_core.size());
    for (auto& [id, core] : by_core) {
        cores.push_back(std::move(core));
    }
    return cores;
}

/// Cuts guest cores down to `most` threads, and puts the largest first.
void cut_to(std::vector<GuestCore>& waiting, std::size_t most) {
    std::vector<GuestCore> pieces;
    for (const GuestCore& core : waiting) {
        for (std::size_t at = 0; at < core.size(); ++at) {
            if (at % most == 0) {
                pieces.emplace_back();
            }
            pieces.back().push_back(core[at]);
        }
    }
    std::stable_sort(pieces.begin(), pieces.end(), [](const auto& left, const auto& right) {
        return left.size() > right.size();
    });
    waiting = std::move(pieces);
}

/// The host cores of the best grade, within one cache, for `count` guest cores of `threads`.
std::vector<HostCore*> next_seats(std::vector<HostCore>& cores, std::size_t threads,
                                  std::size_t count) {
    std::set<int> used_caches;
    std::set<int> used_nodes;
    std::optional<decltype(HostCore{}.grade())> best;
    for (const HostCore& core : cores) {
        if (core.own_threads > 0) {
            used_caches.insert(core.cache);
            used_nodes.insert(core.node);
        }
        if (core.free.size() >= threads && (!best || core.grade() < *best)) {
            best = core.grade();
        }
    }
    std::map<std::pair<int, int>, std::vector<HostCore*>> caches;
    for (HostCore& core : cores) {
        if (core.free.size() >= threads && core.grade() == best) {
            caches[{core.cache, core.node}].push_back(&core);
        }
    }
    // One already in use; else the smallest that holds them all, which keeps large ones whole for
    // large guests; else the largest.
    const auto rank = [&](const auto& entry) {
        const auto size = static_cast<long>(entry.second.size());
        const bool holds_all = entry.second.size() >= count;
        return std::tuple(!used_caches.contains(entry.first.first), !holds_all,
                          holds_all ? 0 : -size, !used_nodes.contains(entry.first.second), size);
    };
    return std::min_element(
               caches.begin(), caches.end(),
               [&](const auto& left, const auto& right) { return rank(left) < rank(right); })
        ->second;
}

} // namespace

std::map<int, int> dedicate(const std::vector<qemu::Vcpu>& vcpus, const IdSet& free,
                            const prealloc::Host& host, const IdSet& foreign, const IdSet& own,
                            const IdSet& last) {
    std::vector<HostCore> cores = host_cores(free, host, foreign, own, last);
    std::vector<GuestCore> waiting = guest_cores(vcpus);
    std::map<int, int> seated;
    while (!waiting.empty()) {
        std::size_t roomiest = 0;
        for (const HostCore& core : cores) {
            roomiest = std::max(roomiest, core.free.size());
        }
        if (roomiest == 0) {
            break;
        }
        cut_to(waiting, roomiest);
        auto next = waiting.begin();
        for (HostCore* core : next_seats(cores, next->size(), waiting.size())) {
            if (next == waiting.end()) {
                break;
            }
            for (const int index : *next++) {
                seated[index] = core->free.front();
                core->free.erase(core->free.begin());
                ++core->own_threads;
            }
        }
        waiting.erase(waiting.begin(), next);
    }
    return seated;
}

} // namespace plan
