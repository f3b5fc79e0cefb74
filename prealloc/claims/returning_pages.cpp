#include "prealloc/claims/returning_pages.hpp"

#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/pool_lock.hpp"
#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/progress_deadline.hpp"

#include <fcntl.h>

#include <algorithm>
#include <random>
#include <thread>

namespace prealloc {
namespace {

// Well above the CPU claims. A guest's byte is even, and its helper's is the next.
constexpr ByteRange entries{off_t{1} << 40, off_t{1} << 33};

bool has_orphans(int register_fd) {
    std::set<off_t> bytes;
    for (const auto range : bytes_locked_by_others(register_fd, entries)) {
        bytes.insert(range.first);
    }
    return std::any_of(bytes.begin(), bytes.end(),
                       [&](off_t byte) { return byte % 2 == 1 && !bytes.contains(byte - 1); });
}

} // namespace

FillerEntry register_filler() {
    FillerEntry entry{Descriptor::open(register_file, O_RDONLY),
                      Descriptor::open(register_file, O_RDONLY)};
    const off_t byte = entries.first + 2 * off_t{std::random_device()()};
    lock_bytes(entry.for_guest.get(), {byte, 1});
    lock_bytes(entry.for_helper.get(), {byte + 1, 1});
    return entry;
}

void wait_for_returning_pages() {
    const Descriptor file(::open(register_file, O_RDONLY | O_CLOEXEC));
    ProgressDeadline freeing(PoolLock::patience);
    while (file && has_orphans(file.get()) && !freeing.has_passed(unreserved_bytes())) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

bool have_come_free(const PoolCounts& pages) {
    const auto are_free = [&] {
        auto pools = read_pools({});
        return std::ranges::all_of(pages, [&](const auto& wanted) {
            Pool& pool = pools[wanted.first.page_size];
            pool.reserved += wanted.second;
            return pool.on(wanted.first.node).free >= wanted.second &&
                   pool.free() >= pool.reserved + pool.just_taken;
        });
    };
    for (ProgressDeadline freeing(time_to_die); !are_free();) {
        if (freeing.has_passed(unreserved_bytes())) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

} // namespace prealloc
