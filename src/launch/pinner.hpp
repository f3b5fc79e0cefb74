#pragma once

#include "launch/qemu_process.hpp"
#include "plan/plan.hpp"
#include "prealloc/cpu_claims.hpp"
#include "qemu/qmp.hpp"

namespace launch {

/// Pins the threads of a running QEMU, by a plan's rules and QEMU's own account of its vCPUs.
class Pinner {
public:
    /// `claims` holds the plan's dedicated CPUs, and QEMU holds it too. It may be null.
    Pinner(const plan::Plan& plan, const qemu::Guest& guest, const prealloc::Host& host,
           const QemuProcess& qemu, prealloc::CpuClaims* claims);

    /// Pins the vCPUs that the guest starts with, then QEMU's other threads.
    void pin_all(const std::vector<qemu::VcpuThread>& threads);
    void pin_hot_plugged(const qemu::VcpuThread& thread);

private:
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
    prealloc::CpuClaims* claims_;

    plan::Pins pins_;
    plan::IdSet helper_mask_; ///< what we gave the main loop, and so what a new thread inherits
};

} // namespace launch
