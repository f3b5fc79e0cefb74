#pragma once

#include <sys/types.h>

#include <vector>

// Read locks on bytes of a sysfs file make a register that needs no set-up: any user can write and
// read it, and an entry belongs to the open file, so it ends with its last holder.
namespace prealloc {

struct ByteRange {
    off_t first = 0;
    off_t count = 0;
};

void lock_bytes(int fd, ByteRange range);
void unlock_bytes(int fd, ByteRange range);

/// The parts of `within` that are locked through any other open file than `fd`'s.
[[nodiscard]] std::vector<ByteRange> bytes_locked_by_others(int fd, ByteRange within);

} // namespace prealloc
