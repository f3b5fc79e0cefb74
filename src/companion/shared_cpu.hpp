#pragma once

#include "companion/qemu_process.hpp"

namespace companion {

/// Keeps a stopped thread and its tracer on one CPU, for as long as it exists. A stop for a system
/// call then takes a few microseconds, and not the hundred in which two idle CPUs wake each other.
class SharedCpu {
public:
    /// It does nothing where masks may not be set.
    explicit SharedCpu(const QemuProcess& qemu);
    SharedCpu(const SharedCpu&) = delete;
    SharedCpu& operator=(const SharedCpu&) = delete;
    ~SharedCpu();

    /// True for a call that would show the thread's mask, change it, or pass it on.
    [[nodiscard]] static bool is_in_the_way_of(std::uint64_t system_call);

private:
    prealloc::IdSet cpu_;
    std::map<pid_t, prealloc::IdSet> masks_; ///< as they were
};

} // namespace companion
