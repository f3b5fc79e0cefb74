#pragma once

#include "companion/qemu_process.hpp"
#include "companion/ram_blocks.hpp"
#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/process.hpp"

#include <csignal>
#include <functional>
#include <optional>

namespace companion {

/// Traces the launcher into QEMU, and stops QEMU once its RAM is mapped and before any of it is
/// used. All calls must come from one thread.
class Hold {
public:
    enum class End { held, qemu_ended, impatient };

    /// Attaches, or throws. With `fails_closed`, QEMU dies if this process ends before `release`.
    Hold(pid_t launcher, bool daemonizes, bool fails_closed);

    /// Runs QEMU until it has mapped `blocks`. While that takes long it asks `keep_waiting`.
    [[nodiscard]] End run_until_mapped(RamBlocks& blocks,
                                       const std::function<bool()>& keep_waiting);
    /// Under -daemonize, not the launcher's.
    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] bool has_become_qemu() const { return has_become_qemu_; }

    /// False once the held QEMU has been killed.
    [[nodiscard]] bool is_held() const;
    /// A held QEMU cannot act on a signal. This says why it is to end; empty if it is not.
    [[nodiscard]] std::string why_asked_to_end(const QemuProcess& qemu) const;
    /// Ends it, by the signal that it was sent if that will do.
    void end(const QemuProcess& qemu) const;
    /// Lets QEMU go on untraced, whether or not it is stopped.
    void release() const;

private:
    /// QEMU's next stop or its end, as waitid words it; nothing if `keep_waiting` says no first.
    [[nodiscard]] std::optional<siginfo_t>
    next_event(const std::function<bool()>& keep_waiting) const;
    [[nodiscard]] std::uint64_t pending_endings(const prealloc::ProcessStatus& status) const;
    [[nodiscard]] pid_t newborn() const;
    void set_options() const;

    pid_t pid_;
    int forks_left_;
    bool fails_closed_;
    prealloc::Descriptor caller_; ///< the launcher's process, which under -daemonize only waits
    std::uint64_t blocked_ = 0;   ///< the signals that QEMU was started with blocked
    bool has_become_qemu_ = false;
};

} // namespace companion
