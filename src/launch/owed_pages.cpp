// An entry is a lock on a range of the host's register. Its start names the pool, and its length
// is the pages. From the top bit down, a start is: 1, a slot, the node, the page size's order, 0s.

#include "launch/owed_pages.hpp"

#include "prealloc/byte_locks.hpp"
#include "prealloc/cpu_claims.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

namespace launch {
namespace {

constexpr int order_shift = 32;
constexpr int node_shift = 38;
constexpr int slot_shift = 48;
constexpr off_t slots = off_t{1} << 13;
constexpr prealloc::ByteRange owed_area{slots << slot_shift, slots << slot_shift};
constexpr off_t most_owed = (off_t{1} << order_shift) - 1;

/// Launches on ordinary RAM may not take turns, so each begins its search at a slot of its own.
off_t free_start(int register_fd, prealloc::PoolId pool) {
    for (off_t tried = 0; tried < slots; ++tried) {
        const off_t slot = (::getpid() + tried) % slots;
        const off_t start = owed_area.first | slot << slot_shift | off_t{pool.node} << node_shift |
                            off_t{std::countr_zero(pool.page_size)} << order_shift;
        if (prealloc::bytes_locked_by_others(register_fd, {start, most_owed}).empty()) {
            return start;
        }
    }
    throw prealloc::Error("the register of owed pages is full");
}

} // namespace

OwedPages::OwedPages() : file_(prealloc::Descriptor::open(prealloc::register_file, O_RDONLY)) {}

void OwedPages::publish(const prealloc::PoolCounts& pages) {
    for (const auto& [pool, count] : pages) {
        if (count > 0 && !starts_.contains(pool)) {
            starts_[pool] = free_start(file_.get(), pool);
            prealloc::lock_bytes(
                file_.get(),
                {starts_[pool], static_cast<off_t>(std::min<std::uint64_t>(count, most_owed - 1))});
        }
    }
    // A debt only shrinks, so that a reader never finds an entry missing.
    for (const auto& [pool, start] : starts_) {
        const auto count = static_cast<off_t>(
            std::min<std::uint64_t>(pages.contains(pool) ? pages.at(pool) : 0, most_owed - 1));
        prealloc::unlock_bytes(file_.get(), {start + count, most_owed - count});
    }
}

prealloc::PoolCounts still_owed(prealloc::PoolCounts pages,
                                const prealloc::FillProgress& progress) {
    for (auto& [pool, count] : pages) {
        const auto state =
            progress.contains(pool.node) ? progress.at(pool.node) : prealloc::NodeProgress{};
        count = std::min(count, prealloc::left_after(state.total_bytes, state.done_bytes) /
                                    pool.page_size);
    }
    return pages;
}

prealloc::PoolCounts read_owed_pages() {
    prealloc::PoolCounts pages;
    const prealloc::Descriptor file(::open(prealloc::register_file, O_RDONLY | O_CLOEXEC));
    try {
        for (const auto [start, count] :
             file ? prealloc::bytes_locked_by_others(file.get(), owed_area)
                  : std::vector<prealloc::ByteRange>{}) {
            const auto field = [first = start](int from, int to) {
                return static_cast<int>(first >> from) & ((1 << (to - from)) - 1);
            };
            pages[{std::uint64_t{1} << field(order_shift, node_shift),
                   field(node_shift, slot_shift)}] += std::min(count, most_owed);
        }
    } catch (const prealloc::Error&) { // a security policy forbids locks; reservations still hold
    }
    return pages;
}

} // namespace launch
