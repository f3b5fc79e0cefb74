#pragma once

#include "prealloc/descriptor.hpp"
#include "prealloc/pools.hpp"
#include "service/server/task.hpp"

#include <vector>

// The service has threads, so it starts other processes only with posix_spawn.
namespace service {

/// What `virsh` prints about the system instance; empty if it fails. One runs at a time.
Task<std::string> ask_virsh(std::vector<std::string> words);

/// Has a keeper grow the pools, whose lock someone must hold, and returns its lifeline. Throws
/// `launch::CannotGrow`. The keeper holds `locks` open while it grows, even if the service dies.
Task<prealloc::Descriptor> start_keeper(prealloc::PoolCounts growth, std::vector<int> locks);

/// This program is a keeper when it is run under this name.
inline constexpr const char* keeper_name = "prealloc-keeper";
void become_keeper(const std::vector<std::string>& words);

/// For the service's end. Keepers are not its children, and live on.
void kill_children();

} // namespace service
