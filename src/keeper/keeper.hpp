#pragma once

#include "prealloc/host.hpp"
#include "prealloc/pool_lock.hpp"
#include "prealloc/pools/pool_loan.hpp"

#include <functional>

// A detached process, the keeper, does all growing, so that no death of ours can strand the pages.
// It gives them back once every copy of its lifeline is closed: let QEMU inherit that.
namespace keeper {

/// Grows the pools, which `lock` should hold, and returns the lifeline. If it throws, they end up
/// as they were. A caller with threads must not fork a keeper, and gives its own `start` for one.
[[nodiscard]] prealloc::Descriptor
grow_pools(const prealloc::PoolCounts& growth, prealloc::PoolLock& lock,
           const std::function<void(std::vector<int> files)>& start = nullptr);

using Borrow = std::function<void(prealloc::PoolLoan&)>;
/// `files` are where it answers, its lifeline, and then the locks that it holds while it borrows.
void start_keeper(const std::vector<int>& files, const Borrow& borrow);
/// One that borrows by growing, and stops if the other end of any of `files` is closed.
void start_keeper(const std::vector<int>& files, const prealloc::PoolCounts& growth);
/// Returns when the keeper has spoken or ended. Throws `prealloc::CannotGrow` if `done` stalls.
void await_keeper(int socket, prealloc::PoolLock& lock, const std::function<std::uint64_t()>& done);
/// Reads its answer, and throws `prealloc::CannotGrow` unless that is yes.
void require_grown(int socket);

/// Empty if this process may grow the pools itself.
[[nodiscard]] std::string why_cannot_grow(const prealloc::Host& host);

/// What would kill the keeper together with the guest, as in "its cgroup"; empty if nothing.
[[nodiscard]] std::string what_kills_the_keeper(const prealloc::Host& host);

} // namespace keeper
