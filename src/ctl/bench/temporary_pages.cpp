#include "ctl/bench/temporary_pages.hpp"

#include "keeper/keeper.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace bench {
namespace {

std::uint64_t persistent_pages(prealloc::PoolId id) {
    return prealloc::read_pool({}, id.page_size).on(id.node).persistent();
}

} // namespace

TemporaryPages::TemporaryPages(const prealloc::PoolCounts& growth) {
    if (growth.empty()) {
        return;
    }
    std::uint64_t bytes = 0;
    for (const auto& [id, pages] : growth) {
        bytes += pages * id.page_size;
        before_[id] = persistent_pages(id);
    }
    try {
        prealloc::PoolLock lock(prealloc::pools_in(growth));
        lifeline_ = keeper::grow_pools(growth, lock);
    } catch (const prealloc::Error& error) {
        throw prealloc::Error("cannot add the " + prealloc::format_size(bytes) +
                              " of hugepages that are missing: " + error.what() +
                              "; reserve them first, or choose a smaller --size");
    }
}

TemporaryPages::~TemporaryPages() {
    lifeline_.reset();
    const auto is_back = [](const auto& entry) {
        return persistent_pages(entry.first) <= entry.second;
    };
    try {
        // The keeper gives them back, unless a guest has taken some meanwhile.
        for (prealloc::ProgressDeadline stuck(prealloc::PoolLock::patience);
             !std::all_of(before_.begin(), before_.end(), is_back) &&
             !stuck.has_passed(UINT64_MAX - prealloc::pages_in_pools(before_));) {
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        }
    } catch (const prealloc::Error&) { // the pages go back whether or not we can watch
    }
}

} // namespace bench
