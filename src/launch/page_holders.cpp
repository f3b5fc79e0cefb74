#include "launch/page_holders.hpp"

#include "prealloc/byte_locks.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/pool_lock.hpp"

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

std::uint64_t unreserved_bytes() {
    std::uint64_t bytes = 0;
    for (const auto& [page_size, pool] : prealloc::read_pools({})) {
        bytes += pool.unreserved() * page_size;
    }
    return bytes;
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

bool FreeingWatch::is_going_on() {
    const auto now = std::chrono::steady_clock::now();
    if (const auto free = unreserved_bytes(); free > most_free_) {
        most_free_ = free;
        advanced_ = now;
    }
    return now - advanced_ < patience_;
}

void wait_for_returning_pages() {
    const prealloc::Descriptor file(::open(prealloc::register_file, O_RDONLY | O_CLOEXEC));
    FreeingWatch freeing(prealloc::PoolLock::patience);
    while (file && has_orphans(file.get()) && freeing.is_going_on()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

} // namespace launch
