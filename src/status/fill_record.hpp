#pragma once

#include "prealloc/descriptor.hpp"
#include "prealloc/pools.hpp"

namespace status {

/// How a guest's background fill stands. It is kept in a memfd that QEMU inherits, so it lasts as
/// long as the guest.
struct FillRecord {
    std::string state = "filling"; ///< "full" once it has ended well, else "stopped"
    std::string note;              ///< why it stopped
    std::vector<int> files;        ///< QEMU's descriptors
    double milliseconds = 0;       ///< from QEMU's start to its end
    prealloc::PoolCounts planned;
    prealloc::PoolCounts found; ///< once it has ended, for the files that are full

    // These two are the kernel's, at the time of reading.
    std::uint64_t filled_bytes = 0;
    std::uint64_t total_bytes = 0;

    /// Pages on nodes that the plan did not give them.
    [[nodiscard]] prealloc::PoolCounts spilled() const;
};

[[nodiscard]] prealloc::Descriptor create_fill_record();
/// The record opened afresh. While that stays open, readers know that the filler is alive.
[[nodiscard]] prealloc::Descriptor open_as_filler(int record_fd);
void write_fill_record(int fd, const FillRecord& record);

/// Nothing if the process had no background fill, or this user may not look.
[[nodiscard]] std::optional<FillRecord> read_fill_record(const prealloc::Sysroot& root, int pid);

} // namespace status
