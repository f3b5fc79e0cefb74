#pragma once

#include "prealloc/pool_lock.hpp"
#include "service/words.hpp"

// The service has threads, and so cannot fork a keeper. It runs its own program to start one.
#include "service/loop.hpp"
namespace service {

/// As `keeper::grow_pools`. The growth stops if the other end of one of `also_watched` is closed.
Task<prealloc::Descriptor> grow_pools(prealloc::PoolCounts growth, prealloc::PoolLock& lock,
                                      std::vector<int> also_watched = {});

/// False if the program's arguments are not those that `grow_pools` runs it with.
bool start_keeper_if_asked(const std::vector<std::string>& words);

} // namespace service
