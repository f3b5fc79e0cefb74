#pragma once

#include "prealloc/system/sysroot.hpp"

#include <functional>
#include <map>

namespace govern {

using prealloc::IdSet;

inline const std::string hierarchy = "/sys/fs/cgroup";

/// Calls `visit` for `cgroup` and then for every cgroup below it.
void walk_cgroups(const prealloc::Sysroot& root, const std::string& cgroup,
                  const std::function<void(const std::string&)>& visit);

/// The CPU mask of each thread in `cgroup`.
[[nodiscard]] std::map<int, IdSet> thread_masks(const prealloc::Sysroot& root,
                                                const std::string& cgroup);

/// A mask that a task chose for itself, and what the cpuset last made of it.
struct TaskPin {
    IdSet wanted;
    IdSet seen;
};
using TaskPins = std::map<int, TaskPin>;

// Before Linux 6.2, any change of a cpuset sets every task in it to the whole cpuset, and switching
// the controller on does so in all sibling cgroups. These two carry tasks' own masks over that.

/// The threads that are pinned now. `known` has the original masks of those that we have narrowed.
[[nodiscard]] TaskPins find_task_pins(const prealloc::Sysroot& root, const TaskPins& known);
void restore_task_pins(const prealloc::Sysroot& root, TaskPins& pins);

} // namespace govern
