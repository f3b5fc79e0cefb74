#pragma once

#include "companion/start.hpp"

#include <sys/ptrace.h>

namespace companion {

/// Follows the system calls with which a traced QEMU maps its backends.
class RamBlocks {
public:
    explicit RamBlocks(const plan::Plan& plan);

    /// True once QEMU has mapped all that are filled in place.
    [[nodiscard]] bool is_complete() const { return next_ == backends_.size(); }
    /// For a QEMU that is stopped on its way into that call.
    void note_system_call(pid_t qemu, const __ptrace_syscall_info& call);
    [[nodiscard]] const Targets& targets() const { return targets_; }
    /// QEMU need not be stopped for this.
    void note_exec(pid_t qemu);

private:
    void note_mmap(pid_t qemu, const __ptrace_syscall_info& call);
    [[nodiscard]] std::uint64_t in_whole_pages(std::uint64_t bytes) const;

    const plan::Plan& plan_;
    std::vector<const plan::BackendPlan*> backends_; ///< up to the last one that is filled in place
    std::size_t next_ = 0;
    std::uint64_t free_address_ = 0; ///< in QEMU, for the next backend that is aligned
    std::shared_ptr<prealloc::Descriptor> last_file_;
    Targets targets_;
};

} // namespace companion
