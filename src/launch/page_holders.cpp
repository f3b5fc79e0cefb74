#include "launch/page_holders.hpp"

#include "prealloc/byte_locks.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/pool_lock.hpp"
#include "prealloc/progress_deadline.hpp"

#include <fcntl.h>

#include <algorithm>
#include <random>
#include <thread>

namespace launch {
namespace {

// Well above the CPU claims. A guest's byte is even, and its helper's is the next.
constexpr prealloc::ByteRange entries{off_t{1} << 40, off_t{1} << 33};

bool has_orphans(int register_fd) {
    std::set<off_t> bytes;
    for (const auto range : prealloc::bytes_locked_by_others(register_fd, entries)) {
        bytes.insert(range.first);
    }
    return std::any_of(bytes.begin(), bytes.end(),
                       [&](off_t byte) { return byte % 2 == 1 && !bytes.contains(byte - 1); });
}

} // namespace

HolderEntry register_page_holder() {
    HolderEntry entry{prealloc::Descriptor::open(prealloc::register_file, O_RDONLY),
                      prealloc::Descriptor::open(prealloc::register_file, O_RDONLY)};
    const off_t byte = entries.first + 2 * off_t{std::random_device()()};
    prealloc::lock_bytes(entry.for_guest.get(), {byte, 1});
    prealloc::lock_bytes(entry.for_helper.get(), {byte + 1, 1});
    return entry;
}

void wait_for_returning_pages() {
    const prealloc::Descriptor file(::open(prealloc::register_file, O_RDONLY | O_CLOEXEC));
    prealloc::ProgressDeadline freeing(prealloc::PoolLock::patience);
    while (file && has_orphans(file.get()) && !freeing.has_passed(prealloc::unreserved_bytes())) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

bool have_come_free(const prealloc::PoolCounts& pages) {
    const auto are_free = [&] {
        auto pools = prealloc::read_pools({});
        return std::ranges::all_of(pages, [&](const auto& wanted) {
            prealloc::Pool& pool = pools[wanted.first.page_size];
            pool.reserved += wanted.second;
            return pool.on(wanted.first.node).free >= wanted.second && pool.free() >= pool.reserved;
        });
    };
    for (prealloc::ProgressDeadline freeing(time_to_die); !are_free();) {
        if (freeing.has_passed(prealloc::unreserved_bytes())) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

} // namespace launch
