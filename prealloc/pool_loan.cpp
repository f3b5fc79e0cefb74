#include "prealloc/pool_loan.hpp"

#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

namespace prealloc {
namespace {

std::map<std::uint64_t, std::uint64_t> by_page_size(const PoolCounts& pages) {
    std::map<std::uint64_t, std::uint64_t> totals;
    for (const auto& [id, count] : pages) {
        totals[id.page_size] += count;
    }
    return totals;
}

} // namespace

OvercommitWindow::OvercommitWindow(const PoolCounts& pages) {
    for (const auto& [page_size, count] : by_page_size(pages)) {
        raises_.emplace_back(page_size, count);
    }
}

OvercommitWindow::Raise::Raise(std::uint64_t size, std::uint64_t count)
    : file(host_pool_directory(size) + "/nr_overcommit_hugepages"), pages(count),
      turn(Descriptor::open(host_pool_directory(size), O_RDONLY | O_DIRECTORY)) {
    if (::flock(turn.get(), LOCK_EX | LOCK_NB) != 0) {
        throw_errno("lock", host_pool_directory(size));
    }
    const Pool pool = read_pool({}, size);
    if (std::any_of(pool.nodes.begin(), pool.nodes.end(),
                    [](const auto& node) { return node.second.surplus > 0; })) {
        throw Error("the pool has surplus pages, which could not be told from new ones");
    }
    Sysroot().write(file, std::to_string(pool.overcommit + pages));
}

OvercommitWindow::Raise::~Raise() {
    try {
        Sysroot().write(file,
                        std::to_string(left_after(Sysroot().number(file).value_or(0), pages)));
    } catch (const Error&) { // it could be written a moment ago, and nothing else can be tried
    }
}

void PoolLoan::adopt_surplus(const PoolCounts& pages) {
    for (const auto& [page_size, count] : by_page_size(pages)) {
        const Pool before = read_pool(root_, page_size);
        PageCounts surplus;
        std::uint64_t persistent = 0;
        for (const auto& [node, counts] : before.nodes) {
            surplus[node] = counts.surplus;
            persistent += counts.persistent();
        }
        const auto adopted = std::min(count, total_pages(surplus));
        // Older kernels add the other nodes' surplus to a node's figure, and allocate as many.
        if (const IdSet nodes = nodes_of(surplus); nodes.size() == 1) {
            set_persistent({page_size, nodes.front()},
                           before.on(nodes.front()).persistent() + adopted);
        } else if (nodes.size() > 1) {
            root_.write(host_pool_directory(page_size) + "/nr_hugepages",
                        std::to_string(persistent + adopted));
        }
        for (const auto& [node, counts] : read_pool(root_, page_size).nodes) {
            if (const auto rise = std::min(
                    surplus[node], left_after(counts.persistent(), before.on(node).persistent()))) {
                owed_[{page_size, node}] += rise;
            }
        }
    }
}

void PoolLoan::grow(const PoolCounts& pages) {
    const PoolCounts before = owed_;
    try {
        for (const auto& [id, count] : pages) {
            grow_pool(id, count);
        }
    } catch (const Error&) {
        for (const auto& [id, count] : PoolCounts(owed_)) {
            shrink_pool(id, left_after(count, before.contains(id) ? before.at(id) : 0));
        }
        throw;
    }
}

void PoolLoan::repay() {
    for (const auto& [id, count] : PoolCounts(owed_)) {
        shrink_pool(id, count);
    }
}

void PoolLoan::grow_pool(PoolId id, std::uint64_t pages) {
    constexpr int attempts = 3;
    const auto now = [&] { return read_pool(root_, id.page_size).on(id.node); };
    std::uint64_t added = 0;
    for (int attempt = 0; attempt < attempts && added < pages; ++attempt) {
        if (attempt > 0) {
            compact(id.node);
        }
        // The kernel first turns surplus pages into persistent ones, which frees nothing.
        const NodePool before = now();
        set_persistent(id, before.total + pages - added);
        const NodePool after = now();
        if (const auto rise = left_after(after.persistent(), before.persistent())) {
            owed_[id] += rise;
        }
        added += left_after(after.total, before.total);
    }
    if (added < pages) {
        throw OutOfPages(fmt::format("the kernel found only {} of {} more pages of {} on node {}, "
                                     "even after compacting",
                                     added, pages, format_size(id.page_size), id.node));
    }
}

void PoolLoan::shrink_pool(PoolId id, std::uint64_t pages) {
    const Pool pool = read_pool(root_, id.page_size);
    const NodePool before = pool.on(id.node);
    const auto removable = std::min({pages, before.free, before.persistent(), pool.unreserved()});
    if (removable > 0) {
        set_persistent(id, before.persistent() - removable);
        // Someone who takes no lock may have got to some of them first.
        const NodePool after = read_pool(root_, id.page_size).on(id.node);
        if (const auto stranded = std::min(left_after(after.surplus, before.surplus), removable)) {
            set_persistent(id, after.persistent() + stranded);
        }
    }
    const auto remaining = read_pool(root_, id.page_size).on(id.node).persistent();
    // If an administrator has shrunk the pool meanwhile, less is owed.
    owed_[id] =
        std::min(left_after(owed_[id], left_after(before.persistent(), remaining)), remaining);
    if (owed_[id] == 0) {
        owed_.erase(id);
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
        root_.write(fmt::format("/sys/devices/system/node/node{}/compact", node), "1");
    } catch (const Error&) { // a kernel without compaction may still succeed on a second try
    }
}

} // namespace prealloc
