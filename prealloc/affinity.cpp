#include "prealloc/affinity.hpp"

#include "prealloc/error.hpp"

#include <sched.h>

#include <cerrno>
#include <thread>

namespace prealloc {

IdSet get_affinity(pid_t thread) {
    // The kernel refuses a mask shorter than its own and does not say how long that is.
    for (std::size_t words = 16; words <= largest_id; words *= 2) {
        std::vector<unsigned long> mask(words);
        if (::sched_getaffinity(thread, words * sizeof(mask[0]),
                                reinterpret_cast<cpu_set_t*>(mask.data())) == 0) {
            return IdSet::from_mask(mask);
        }
        if (errno != EINVAL) {
            break;
        }
    }
    throw_errno("read the CPU mask of thread", std::to_string(thread));
}

IdSet set_affinity(pid_t thread, const IdSet& cpus) {
    const auto mask = cpus.to_mask();
    if (::sched_setaffinity(thread, mask.size() * sizeof(mask[0]),
                            reinterpret_cast<const cpu_set_t*>(mask.data())) != 0) {
        throw_errno("bind a thread to", name_ids("CPU", cpus));
    }
    return get_affinity(thread);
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

} // namespace prealloc
