#include "prealloc/pool_lock.hpp"

#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/file.h>

namespace prealloc {
namespace {

/// Takes every lock or none, so that a waiter never keeps a third launch off a free node.
/// Returns a pool that is held by someone else.
std::optional<PoolId> try_lock_all(const std::map<PoolId, Descriptor>& files) {
    for (const auto& [pool, file] : files) {
        if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
            continue;
        }
        if (errno != EWOULDBLOCK) {
            throw_errno("lock", pool_directory(pool));
        }
        for (const auto& [other, held] : files) {
            ::flock(held.get(), LOCK_UN);
        }
        return pool;
    }
    return std::nullopt;
}

// A holder shows its progress by moving a lock on one byte of the pool's directory.
constexpr ByteRange progress_marks{0, off_t{1} << 62};

/// Follows the holders of one pool's lock.
class HolderWatch {
public:
    using Clock = std::chrono::steady_clock;

    [[nodiscard]] bool is_stuck(int directory) {
        const auto now = Clock::now();
        const auto marks = bytes_locked_by_others(directory, progress_marks);
        if (const off_t mark = marks.empty() ? mark_ : marks.front().first;
            std::exchange(mark_, mark) != mark) {
            advanced_ = now;
            note_pools();
        }
        // Any user can move a mark, so all told we wait no longer than the slowest real fill would
        // take over the pages that the kernel has seen change hands.
        constexpr std::uint64_t slowest_bytes_per_second = 32 * MiB;
        const auto allowance =
            std::chrono::seconds(60 + left_after(most_, least_) / slowest_bytes_per_second);
        return now - advanced_ > PoolLock::patience || now - started_ > allowance;
    }

private:
    void note_pools() {
        const std::uint64_t bytes = bytes_grown_and_filled();
        least_ = std::min(least_, bytes);
        most_ = std::max(most_, bytes);
    }

    Clock::time_point started_ = Clock::now();
    Clock::time_point advanced_ = started_;
    off_t mark_ = -1;
    std::uint64_t least_ = UINT64_MAX;
    std::uint64_t most_ = 0;
};

} // namespace

PoolLock::PoolLock(const std::set<PoolId>& pools) : PoolLock(pools, [] { return false; }) {}

PoolLock::PoolLock(const std::set<PoolId>& pools, const std::function<bool()>& is_cancelled) {
    try {
        for (const PoolId pool : pools) {
            files_[pool] = Descriptor::open(pool_directory({}, pool), O_RDONLY | O_DIRECTORY);
        }
        std::map<PoolId, HolderWatch> watches;
        auto pause = std::chrono::milliseconds(1);
        while (const auto busy = try_lock_all(files_)) {
            if (is_cancelled()) {
                throw Error("the wait for the pools' lock was cancelled");
            }
            // All are watched, so that several stuck holders cost the patience only once.
            bool is_stuck = false;
            for (const auto& [pool, file] : files_) {
                is_stuck = (watches[pool].is_stuck(file.get()) && pool == *busy) || is_stuck;
            }
            if (is_stuck) {
                warning_ = fmt::format("the holder of the lock on node {}'s {} pages has made no "
                                       "progress for {} s; going on without the lock",
                                       busy->node, format_size(busy->page_size), patience.count());
                files_.erase(*busy);
            }
            std::this_thread::sleep_for(pause);
            pause = std::min(2 * pause, std::chrono::milliseconds(16));
        }
    } catch (const Error& error) {
        warning_ = std::string(error.what()) + "; going on without the lock";
        files_.clear();
    }
}

void PoolLock::show_progress(std::uint64_t done) {
    if (std::exchange(shown_, done) == done) {
        return;
    }
    try {
        for (const auto& [pool, file] : files_) {
            unlock_bytes(file.get(), progress_marks);
            lock_bytes(file.get(), {static_cast<off_t>(done % progress_marks.count), 1});
        }
    } catch (
        const Error&) { // others then stop waiting for us, which the kernel's reservations allow
    }
}

void PoolLock::release_all_but(const std::set<PoolId>& pools) {
    std::erase_if(files_, [&](const auto& file) { return !pools.contains(file.first); });
}

std::vector<int> PoolLock::descriptors() const {
    std::vector<int> fds;
    for (const auto& [pool, file] : files_) {
        fds.push_back(file.get());
    }
    return fds;
}

} // namespace prealloc
