#pragma once

#include "launch/qemu_process.hpp"
#include "launch/ram_blocks.hpp"
#include "prealloc/descriptor.hpp"

#include <functional>
#include <optional>

namespace launch {

/// Traces the launcher into QEMU, and stops QEMU once its RAM is mapped and before any of it is
/// used. All calls must come from one thread.
class Hold {
public:
    enum class End { held, qemu_ended, let_go };

    /// Attaches, or throws. With `fails_closed`, QEMU dies if this process ends before `release`.
    Hold(pid_t launcher, bool daemonizes, bool fails_closed);

    /// Runs QEMU until it has mapped `blocks`. Whenever that takes a
    /// while it asks `keep_waiting`, and lets go if the answer is no.
    [[nodiscard]] End run_until_mapped(RamBlocks& blocks,
                                       const std::function<bool()>& keep_waiting);
    /// Under -daemonize, not the launcher's.
    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] bool has_become_qemu() const { return has_become_qemu_; }

    /// A held QEMU cannot act on a signal. If it is to end, this calls `first`, sees to that, and
    /// returns true.
    [[nodiscard]] bool end_if_asked(const QemuProcess& qemu, const std::function<void()>& first);
    void release() const;
    void kill() const;

private:
    /// What stopped QEMU, as waitid words it; nothing if it has ended.
    [[nodiscard]] std::optional<int> next_stop(const std::function<bool()>& keep_waiting);
    [[nodiscard]] pid_t newborn() const;
    void set_options() const;

    pid_t pid_;
    int forks_left_;
    bool fails_closed_;
    prealloc::Descriptor caller_; ///< the launcher's process, which under -daemonize only waits
    std::uint64_t blocked_ = 0;   ///< the signals that QEMU was started with blocked
    bool has_become_qemu_ = false;
    bool is_letting_go_ = false;
};

} // namespace launch
