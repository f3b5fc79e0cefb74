#include "launch/child.hpp"
#include "launch/pinner.hpp"
#include "prealloc/error.hpp"

#include <unistd.h>

#include <algorithm>

namespace launch {
namespace {

/// QEMU raises no event for a hot-plug unless a guest OS answers it, so watch for new threads.
[[noreturn]] void follow_hot_plugs(qemu::Monitor& monitor, Pinner& pinner,
                                   const std::vector<qemu::VcpuThread>& first) {
    constexpr std::chrono::milliseconds interval{200};
    std::set<pid_t> pinned;
    for (const auto& vcpu : first) {
        pinned.insert(vcpu.thread);
    }
    std::vector<pid_t> known;
    while (true) {
        monitor.idle(interval);
        auto threads = sibling_threads(first.at(0).thread);
        const bool any_new = threads.empty() || !std::includes(known.begin(), known.end(),
                                                               threads.begin(), threads.end());
        known = std::move(threads);
        if (!any_new) {
            continue;
        }
        const auto vcpus = monitor.vcpu_threads();
        monitor.idle(interval); // lets libvirt reset a new thread's mask before we narrow it
        for (const auto& vcpu : vcpus) {
            try {
                if (pinned.insert(vcpu.thread).second) {
                    pinner.pin_hot_plugged(vcpu);
                }
            } catch (const prealloc::Error&) { // unplugged again already
            }
        }
    }
}

} // namespace

prealloc::Descriptor start_pinner(const plan::Plan& plan, const qemu::Guest& guest,
                                  const prealloc::Host& host, prealloc::CpuClaims* claims) {
    auto ends = make_socket_pair();
    const int claims_fd = claims != nullptr ? claims->descriptor() : -1;
    run_detached("prealloc-pinner", {ends.first.get(), claims_fd}, [&] {
        become_user(guest.user);
        try {
            qemu::Monitor monitor(std::move(ends.first));
            // libvirt resets the masks before it lets the guest run; pins made after that hold.
            monitor.wait_until_resumed();
            const auto vcpus = monitor.vcpu_threads();
            Pinner pinner(plan, guest, host, claims);
            pinner.pin_all(vcpus);

            if (guest.processors.most > static_cast<int>(vcpus.size())) {
                follow_hot_plugs(monitor, pinner, vcpus);
            }
        } catch (const prealloc::Error& error) {
            if (error.code() != ECONNRESET && error.code() != EPIPE) { // else the guest has ended
                throw;
            }
        }
    });
    return std::move(ends.second);
}

} // namespace launch
