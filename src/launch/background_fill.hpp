#pragma once

#include "launch/in_place.hpp"
#include "launch/inheritance.hpp"
#include "launch/owed_pages.hpp"
#include "launch/page_holders.hpp"
#include "qemu/qmp.hpp"

namespace launch {

/// The fill of a running guest's memory, with what it tells other launches and `status`.
class BackgroundFill {
public:
    /// In the launcher: enters the pages as owed, and adds what QEMU must hold to `inheritance`.
    BackgroundFill(Outcome& outcome, Inheritance& inheritance);

    /// Those that the companion needs.
    [[nodiscard]] std::vector<int> descriptors() const;

    /// Says where QEMU has mapped the memory.
    void aim_at(std::vector<Target> targets);
    /// Returns when the memory is full, or the fill has had to stop; the outcome then says why. It
    /// calls `meanwhile` a hundred times a second, and throws if the guest ends.
    void run(const QemuProcess& qemu, qemu::Monitor& monitor, const prealloc::Host& host,
             const std::function<void()>& meanwhile);
    /// Publishes the outcome.
    void finish();

private:
    void publish_owed(const prealloc::FillProgress& progress, const QemuProcess& qemu);
    /// False if all are still there.
    bool drop_unplugged(qemu::Monitor& monitor);

    Outcome& outcome_;
    record::FillRecord& record_;
    std::vector<Target> targets_;
    prealloc::PoolCounts owed_pages_;
    prealloc::Descriptor record_file_;
    prealloc::Descriptor holder_entry_;
    OwedPages owed_;
};

} // namespace launch
