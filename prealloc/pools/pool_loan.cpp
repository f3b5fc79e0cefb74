#include "prealloc/pools/pool_loan.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <cerrno>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/file.h>

namespace prealloc {
namespace {

std::string compact_file(int node) {
    return fmt::format("/sys/devices/system/node/node{}/compact", node);
}

/// Keeps other loans off a node's pools from a reading to the read-back. Unlike the `PoolLock`,
/// this is never broken, so it is on a file that only root can open. Empty where there is none.
Descriptor lock_node(const Sysroot& root, int node) {
    Descriptor file(::open(root.path(compact_file(node)).c_str(), O_WRONLY | O_CLOEXEC));
    while (file && ::flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
    }
    return file;
}

} // namespace

void PoolLoan::grow(const PoolCounts& pages, const std::function<bool()>& is_cancelled) {
    const PoolCounts before = borrowed_;
    try {
        for (const auto& [id, count] : pages) {
            grow_pool(id, count, is_cancelled);
        }
    } catch (const Error&) {
        for (const auto& [id, count] : PoolCounts(borrowed_)) {
            shrink_pool(id, left_after(count, before.contains(id) ? before.at(id) : 0));
        }
        throw;
    }
}

void PoolLoan::repay(const PoolCounts& spoken_for) {
    for (const auto& [id, count] : PoolCounts(borrowed_)) {
        shrink_pool(id, count, spoken_for.contains(id) ? spoken_for.at(id) : 0);
    }
}

void PoolLoan::grow_pool(PoolId id, std::uint64_t pages,
                         const std::function<bool()>& is_cancelled) {
    constexpr int attempts = 3;
    // The kernel may show no new page until a write ends, and those who wait go by the count.
    const auto step = std::max<std::uint64_t>(256 * MiB / id.page_size, 1);
    int short_steps = 0;
    for (std::uint64_t added = 0; added < pages && !is_cancelled();) {
        if (short_steps == attempts) {
            throw OutOfPages(fmt::format("the kernel found only {} of {} more pages of {} on node "
                                         "{}, even after compacting",
                                         added, pages, format_size(id.page_size), id.node));
        }
        if (short_steps > 0) {
            compact(id.node);
        }
        const auto wanted = std::min(step, pages - added);
        const auto granted = add_pages(id, wanted);
        added += granted;
        short_steps = granted < wanted ? short_steps + 1 : 0;
    }
}

std::uint64_t PoolLoan::add_pages(PoolId id, std::uint64_t pages) {
    const Descriptor lock = lock_node(root_, id.node);
    // The kernel first turns surplus pages into persistent ones, which frees nothing.
    const NodePool before = read_pool(root_, id.page_size).on(id.node);
    set_persistent(id, before.total + pages);
    const NodePool after = read_pool(root_, id.page_size).on(id.node);
    if (const auto rise = left_after(after.persistent(), before.persistent())) {
        borrowed_[id] += rise;
    }
    return left_after(after.total, before.total);
}

void PoolLoan::shrink_pool(PoolId id, std::uint64_t pages, std::uint64_t spoken_for) {
    const Descriptor lock = lock_node(root_, id.node);
    const Pool pool = read_pool(root_, id.page_size);
    const NodePool before = pool.on(id.node);
    const auto spare =
        left_after(before.free, std::min(spoken_for, pool.reserved + pool.just_taken));
    const auto removable = std::min({pages, spare, before.persistent(), pool.unreserved()});
    if (removable > 0) {
        set_persistent(id, before.persistent() - removable);
        // Someone who takes no lock may have got to some of them first.
        const NodePool after = read_pool(root_, id.page_size).on(id.node);
        if (const auto stranded = std::min(left_after(after.surplus, before.surplus), removable)) {
            set_persistent(id, after.persistent() + stranded);
        }
    }
    const auto remaining = read_pool(root_, id.page_size).on(id.node).persistent();
    // If an administrator has shrunk the pool meanwhile, less is to be repaid.
    borrowed_[id] =
        std::min(left_after(borrowed_[id], left_after(before.persistent(), remaining)), remaining);
    if (borrowed_[id] == 0) {
        borrowed_.erase(id);
    }
}

void PoolLoan::set_persistent(PoolId id, std::uint64_t pages) const {
    const std::string file = pool_directory(root_, id) + "/nr_hugepages";
    try {
        root_.write(file, std::to_string(pages));
        // Older kernels add the other nodes' surplus pages to the figure written.
        const auto got = read_pool(root_, id.page_size).on(id.node).persistent();
        if (got > pages) {
            root_.write(file, std::to_string(left_after(pages, got - pages)));
        }
    } catch (const Error& error) {
        if (error.code() == EACCES || error.code() == EPERM || error.code() == EROFS) {
            throw Error("only root may write " + file, error.code());
        }
        throw;
    }
}

void PoolLoan::compact(int node) const {
    try {
        root_.write(compact_file(node), "1");
    } catch (const Error&) { // a kernel without compaction may still succeed on a second try
    }
}

} // namespace prealloc
