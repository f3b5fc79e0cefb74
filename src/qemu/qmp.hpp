#pragma once

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "qemu/vcpus.hpp"

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <set>

namespace qemu {

struct VcpuThread {
    int index = 0;
    pid_t thread = 0;
    int guest_node = 0;
};

/// The client side of a QMP monitor. Every call but `has_answered` throws `prealloc::Error` once
/// QEMU hangs up.
class Monitor {
public:
    explicit Monitor(prealloc::Descriptor socket);

    /// True once QEMU's main loop has answered. It never waits.
    [[nodiscard]] bool has_answered();

    /// The process that has written to us, in the kernel's words. See `ask_for_senders`.
    [[nodiscard]] std::optional<pid_t> peer() const { return peer_; }

    [[nodiscard]] bool is_running();
    [[nodiscard]] std::vector<VcpuThread> vcpu_threads();
    /// The ids of the backends that a DIMM or its like has now.
    [[nodiscard]] std::set<std::string> plugged_backends();
    /// Queues that request, which QEMU then finds before any that other monitors send once it is
    /// up.
    void queue_preallocation(const std::string& backend);
    [[nodiscard]] bool has_queued_preallocation() const {
        return unanswered_ > (has_answered_ ? 0 : 1);
    }
    /// Waits until QEMU is up and has answered all. Returns the first refusal; empty if none.
    std::string await_queued();
    /// Has QEMU carry out what is queued, although this process ends first.
    void leave();

    /// Takes in what QEMU has sent, or sends within `time`, so that it does not pile up in QEMU.
    void listen(std::chrono::milliseconds time);
    /// True if an event of that name has come since the last call.
    [[nodiscard]] bool take_event(const std::string& name) { return events_.erase(name) > 0; }

private:
    struct Message;
    void send(const Message& request);
    Message execute(const Message& request);
    Message receive();
    void read_more();

    prealloc::Descriptor socket_;
    std::string unread_;
    bool has_answered_ = false;
    std::size_t unanswered_ = 0; ///< requests
    std::string first_refusal_;
    std::optional<pid_t> peer_;
    std::set<std::string> events_;
};

/// Has the kernel name the sender of whatever comes through `socket` from now on.
void ask_for_senders(int socket);

/// True for the errors that a `Monitor`, or a look at its process, gives once QEMU has gone.
[[nodiscard]] bool is_end_of_guest(const prealloc::Error& error);

/// A `-readconfig` text that declares a monitor on the connected socket `fd`. The `-mon` and `-qmp`
/// options would switch off QEMU's default monitor; this does not, unless it is `as_object`.
[[nodiscard]] std::string monitor_config(int fd, bool as_object);

} // namespace qemu
