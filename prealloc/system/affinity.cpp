#include "prealloc/system/affinity.hpp"

#include "prealloc/system/error.hpp"

#include <numa.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <thread>

namespace prealloc {

namespace {

/// libnuma's view of a mask.
bitmask view_of(std::vector<unsigned long>& words) {
    return {words.size() * sizeof(words[0]) * CHAR_BIT, words.data()};
}

} // namespace

IdSet get_affinity(pid_t thread) {
    std::vector<unsigned long> words = IdSet{::numa_num_possible_cpus()}.to_mask();
    std::ranges::fill(words, 0);
    bitmask mask = view_of(words);
    if (::numa_sched_getaffinity(thread, &mask) < 0) {
        throw_errno("read the CPU mask of thread", std::to_string(thread));
    }
    return IdSet::from_mask(words);
}

IdSet set_affinity(pid_t thread, const IdSet& cpus) {
    std::vector<unsigned long> words = cpus.to_mask();
    bitmask mask = view_of(words);
    if (::numa_sched_setaffinity(thread, &mask) != 0) {
        throw_errno("bind a thread to", name_ids("CPU", cpus));
    }
    return get_affinity(thread);
}

void restore_affinity(pid_t thread, const IdSet& cpus) {
    std::vector<unsigned long> words = IdSet{::numa_num_possible_cpus()}.to_mask();
    std::ranges::fill(words, ~0UL);
    bitmask all = view_of(words);
    if (::numa_sched_setaffinity(thread, &all) != 0 || get_affinity(thread) != cpus) {
        set_affinity(thread, cpus);
    }
}

bool may_set_affinity() {
    // An empty mask changes nothing, and is found invalid only after permission is granted.
    const cpu_set_t none{};
    return ::sched_setaffinity(0, sizeof(none), &none) != 0 && errno == EINVAL;
}

IdSet reachable_cpus(const IdSet& cpus) {
    IdSet reachable = get_affinity() & cpus;
    if (reachable == cpus) {
        return reachable;
    }
    // A scratch thread asks, because the kernel remembers a requested mask even once it is undone.
    try {
        std::thread([&] {
            try {
                reachable = set_affinity(0, cpus);
            } catch (const Error&) { // widening is forbidden, so the present mask is the answer
            }
        }).join();
    } catch (const std::system_error&) { // no thread to spare: the same
    }
    return reachable;
}

void give_up_real_time() {
    const int policy = ::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    if (const sched_param normal{}; policy == SCHED_FIFO || policy == SCHED_RR) {
        ::sched_setscheduler(0, SCHED_OTHER, &normal);
    }
}

} // namespace prealloc
