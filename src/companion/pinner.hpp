#pragma once

#include "companion/qemu_process.hpp"
#include "companion/start.hpp"
#include "plan/model/plan.hpp"
#include "prealloc/claims/cpu_claims.hpp"
#include "qemu/qmp.hpp"

#include <chrono>
#include <functional>

namespace companion {

/// Pins the threads of a running QEMU, by the plan's rules and QEMU's own account of its vCPUs: at
/// the guest's first resume, and after each hot-plug of a vCPU.
class Pinner {
public:
    /// How often `step` wants to be called.
    static constexpr std::chrono::milliseconds interval{200};
    /// Hears why a pin has failed.
    using Complain = std::function<void(const std::string&)>;

    Pinner(Start& start, const QemuProcess& qemu, qemu::Monitor& monitor, Complain complain);

    /// Does what is due, without waiting. False once nothing is left to do.
    bool step();

private:
    /// QEMU's account of its vCPUs, with each thread under the kernel's id for it.
    [[nodiscard]] std::vector<qemu::VcpuThread> vcpu_threads() const;
    /// False if the thread's mask is as it was.
    bool apply(pid_t thread, const plan::IdSet& cpus) const; // NOLINT(modernize-use-nodiscard)
    void pin_at_resume();
    void pin_hot_plugged();
    /// Pins the vCPUs that the guest starts with, then QEMU's other threads.
    void pin_all(const std::vector<qemu::VcpuThread>& threads);
    void pin_new_vcpu(const qemu::VcpuThread& thread);
    [[nodiscard]] plan::PinRequest request_of(const qemu::VcpuThread& thread) const;
    [[nodiscard]] plan::Pins choose_and_claim(const std::vector<plan::PinRequest>& requests,
                                              const plan::IdSet& own);
    /// The CPUs that are dedicated to other guests.
    [[nodiscard]] plan::IdSet taken() const;
    void release(const plan::IdSet& cpus);
    void pin_helpers(const std::vector<qemu::VcpuThread>& vcpus);
    void seek_sibling(plan::PinRequest& request) const;

    const plan::Plan& plan_;
    const qemu::Guest& guest_;
    const prealloc::Host& host_;
    const QemuProcess& qemu_;
    qemu::Monitor& monitor_;
    prealloc::CpuClaims* claims_; ///< may be null
    Complain complain_;
    bool was_running_;
    bool is_done_ = false;
    std::set<pid_t> pinned_;
    std::map<pid_t, pid_t> known_threads_;
    std::vector<qemu::VcpuThread> due_;
    std::chrono::steady_clock::time_point next_look_;

    plan::Pins pins_;
    plan::IdSet main_loop_mask_; ///< what we gave the main loop, and so what a new thread inherits
};

} // namespace companion
