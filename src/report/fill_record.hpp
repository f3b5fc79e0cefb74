#pragma once

#include "prealloc/pools/pools.hpp"
#include "prealloc/system/descriptor.hpp"

namespace report {

/// How a guest's background fill stands. It is kept in a memfd that QEMU inherits, so it lasts as
/// long as the guest.
struct FillRecord {
    std::string state = "filling";        ///< "full" once it has ended well, else "stopped"
    std::string note;                     ///< why it stopped
    std::vector<std::uint64_t> addresses; ///< of QEMU's mappings
    double milliseconds = 0;              ///< from QEMU's start to its end
    prealloc::PoolCounts planned;
    prealloc::PoolCounts found; ///< once it is full
    std::uint64_t total_bytes = 0;
    std::uint64_t filled_bytes = 0; ///< by the kernel's count, which `examine_guest` adds

    /// Hugepages on nodes that the plan did not give them.
    [[nodiscard]] prealloc::PoolCounts spilled() const;
};

[[nodiscard]] prealloc::Descriptor create_fill_record();
/// The record opened afresh. While that stays open, readers know that the companion is alive.
[[nodiscard]] prealloc::Descriptor open_as_filler(int record_fd);
void write_fill_record(int fd, const FillRecord& record);

/// Nothing if the process had no background fill, or this user may not look.
[[nodiscard]] std::optional<FillRecord> read_fill_record(const prealloc::Sysroot& root, int pid);

} // namespace report
