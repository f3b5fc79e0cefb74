#pragma once

#include <functional>
#include <vector>

namespace prealloc {

/// Runs `work` in a process that is nobody's child, has a session of its own, shows `name` in the
/// place of its arguments, and has no descriptor but `kept`. Its standard streams are /dev/null,
/// and its failures go to syslog.
void run_detached(const char* name, const std::vector<int>& kept,
                  const std::function<void()>& work);

/// Shows `name` in `ps`, or `pgrep -f` would take a helper for its guest.
void rename_process(const char* name);

} // namespace prealloc
