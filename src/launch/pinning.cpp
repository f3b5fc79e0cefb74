#include "launch/pinning.hpp"

#include "prealloc/affinity.hpp"
#include "prealloc/error.hpp"

#include <syslog.h>

#include <algorithm>
#include <utility>

namespace launch {

Pinning::Pinning(std::optional<Pinner> pinner, Look look, const QemuProcess& qemu,
                 qemu::Monitor& monitor, int most_vcpus)
    : pinner_(std::move(pinner)), look_(std::move(look)), qemu_(qemu), monitor_(monitor),
      most_vcpus_(most_vcpus), was_running_(monitor.is_running()) {}

std::vector<qemu::VcpuThread> Pinning::vcpu_threads() const {
    auto vcpus = monitor_.vcpu_threads();
    const auto threads = qemu_.threads();
    std::erase_if(vcpus, [&](const auto& vcpu) { return !threads.contains(vcpu.thread); });
    for (auto& vcpu : vcpus) {
        vcpu.thread = threads.at(vcpu.thread);
    }
    return vcpus;
}

/// libvirt resets the masks before it lets the guest run; pins made after that hold.
void Pinning::pin_at_resume() {
    if (!was_running_ && !monitor_.take_event("RESUME")) {
        return;
    }
    is_done_ = true; // also if this fails
    const auto vcpus = vcpu_threads();
    prealloc::IdSet cpus;
    for (const auto& vcpu : vcpus) {
        cpus |= prealloc::get_affinity(vcpu.thread);
    }
    if (pinner_) {
        pinner_->pin_all(vcpus);
    }
    look_(cpus);
    for (const auto& vcpu : vcpus) {
        pinned_.insert(vcpu.thread);
    }
    is_done_ = !pinner_ || vcpus.empty() || vcpus.size() >= most_vcpus_;
}

/// QEMU raises no event for a hot-plug unless a guest OS answers it, so watch for new threads.
/// One is pinned a look later, which lets libvirt reset its mask first.
void Pinning::pin_hot_plugged() {
    for (const auto& vcpu : std::exchange(due_, {})) {
        if (pinner_ && pinned_.insert(vcpu.thread).second) {
            pinner_->pin_hot_plugged(vcpu);
        }
    }
    const auto before = std::exchange(known_threads_, qemu_.threads());
    if (!std::ranges::includes(before, known_threads_)) {
        due_ = vcpu_threads();
    }
}

bool Pinning::step() {
    try {
        if (!is_done_ && pinned_.empty()) {
            pin_at_resume();
        } else if (const auto now = std::chrono::steady_clock::now();
                   !is_done_ && now >= next_look_) {
            next_look_ = now + interval;
            pin_hot_plugged();
        }
    } catch (const prealloc::Error& error) {
        if (!qemu::is_end_of_guest(error)) {
            ::syslog(LOG_DAEMON | LOG_WARNING, "%s", error.what());
        }
    }
    return !is_done_;
}

} // namespace launch
