#pragma once

#include "companion/qemu_process.hpp"
#include "companion/start.hpp"
#include "qemu/qmp.hpp"
#include "report/outcome.hpp"

#include <chrono>
#include <functional>

namespace companion {

/// The fill of a running guest's memory, with what it tells `status` and later launches.
class BackgroundFill {
public:
    /// In the launcher. Enters the fill in `outcome`, and adds what QEMU must inherit to
    /// `for_qemu`.
    BackgroundFill(report::Outcome& outcome, std::vector<prealloc::Descriptor>& for_qemu);

    /// Those that the companion needs.
    [[nodiscard]] std::vector<int> descriptors() const;

    /// Says where QEMU has mapped the memory.
    void aim_at(Targets targets, const plan::Plan& plan);
    /// Returns when the memory is full, or the fill has had to stop; the outcome then says why. It
    /// calls `meanwhile` a hundred times a second, and throws if the guest ends.
    void run(Start& start, const QemuProcess& qemu, qemu::Monitor& monitor,
             const std::function<void()>& meanwhile);
    /// Lets `status` see how it has ended.
    void publish() const;
    /// The same for one that never began.
    void cancel(const std::string& why);

private:
    void describe(const plan::Plan& plan);
    /// False if all are still there.
    bool drop_unplugged(qemu::Monitor& monitor, const plan::Plan& plan);

    report::FillRecord record_;
    Targets targets_;
    prealloc::Descriptor record_file_;
    prealloc::Descriptor filler_entry_;
    std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

} // namespace companion
