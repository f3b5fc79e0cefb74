#pragma once

#include "prealloc/descriptor.hpp"
#include "qemu/vcpus.hpp"

#include <sys/types.h>

#include <chrono>

namespace qemu {

struct VcpuThread {
    int index = 0;
    pid_t thread = 0;
    int guest_node = 0;
};

/// The client side of a QMP monitor. Every call throws `prealloc::Error` once QEMU hangs up.
class Monitor {
public:
    /// Waits for QEMU's greeting and negotiates.
    explicit Monitor(prealloc::Descriptor socket);

    [[nodiscard]] bool is_running();
    /// Returns at once if the guest is running or has been resumed since we connected.
    void wait_until_resumed();
    [[nodiscard]] std::vector<VcpuThread> vcpu_threads();
    /// Reads and drops events for `time`, so that they do not pile up in QEMU.
    void idle(std::chrono::milliseconds time);

private:
    struct Message;
    Message execute(std::string_view command);
    Message receive();
    void read_more();

    prealloc::Descriptor socket_;
    std::string unread_;
    bool resumed_ = false;
};

/// A `-readconfig` text that declares a monitor on the connected socket `fd`. The `-mon` and `-qmp`
/// options would switch off QEMU's default monitor; this does not.
[[nodiscard]] std::string monitor_config(int fd, bool as_object);

} // namespace qemu
