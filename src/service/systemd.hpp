#pragma once

#include "prealloc/system/descriptor.hpp"
#include "service/words.hpp"

#include <map>
#include <vector>

// Notification, and the store in which systemd saves descriptors across a restart. Without
// $NOTIFY_SOCKET, none of this does anything.
#include "service/loop.hpp"
namespace service::systemd {

using Stored = std::multimap<std::string, prealloc::Descriptor>;

[[nodiscard]] bool is_listening();
void notify(const std::string& state);

void store(const std::string& name, const std::vector<int>& fds);
/// False if the message could not be sent.
bool unstore(const std::string& name);
/// True once systemd has acted on all that it was sent; false if it takes too long, or cannot be
/// asked.
Task<bool> barrier();

/// What an earlier run left in the store, where it still is.
[[nodiscard]] Stored take_stored();

} // namespace service::systemd
