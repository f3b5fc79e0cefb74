#pragma once

#include "launch/pinner.hpp"

namespace launch {

/// Decides when to pin: at the guest's first resume, and after each hot-plug of a vCPU.
class Pinning {
public:
    /// How often `step` wants to be called.
    static constexpr std::chrono::milliseconds interval{200};

    /// `look` is given the CPUs that the vCPUs may use at that resume, before any pin of ours.
    using Look = std::function<void(const prealloc::IdSet&)>;
    Pinning(std::optional<Pinner> pinner, Look look, const QemuProcess& qemu,
            qemu::Monitor& monitor, int most_vcpus);

    /// Does what is due, without waiting. False once nothing is left to do.
    bool step();

private:
    /// QEMU's account of its vCPUs, with each thread under the kernel's id for it.
    [[nodiscard]] std::vector<qemu::VcpuThread> vcpu_threads() const;
    void pin_at_resume();
    void pin_hot_plugged();

    std::optional<Pinner> pinner_;
    Look look_;
    const QemuProcess& qemu_;
    qemu::Monitor& monitor_;
    std::size_t most_vcpus_;
    bool was_running_;
    bool is_done_ = false;
    std::set<pid_t> pinned_;
    std::map<pid_t, pid_t> known_threads_;
    std::vector<qemu::VcpuThread> due_;
    std::chrono::steady_clock::time_point next_look_;
};

} // namespace launch
