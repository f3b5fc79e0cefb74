#pragma once

#include "prealloc/pools/pools.hpp"
#include "prealloc/system/descriptor.hpp"

namespace prealloc {

/// Memory that is free, but that a fill is about to take.
struct Owed {
    PoolCounts pages; ///< hugepages, and ordinary pages under their own size
    /// The ordinary memory again, by `limit_key` of each cgroup limit and tmpfs that it counts in.
    std::map<std::uint64_t, std::uint64_t> bytes_by_limit = {};
};

/// Cuts an inode's or a device's number down to what the register has room for.
[[nodiscard]] std::uint64_t limit_key(std::uint64_t number, bool is_a_tmpfs);

/// Tells all launches and the service what one guest is owed, which the kernel's host-wide
/// reservation cannot. The entries end with this object's last descriptor.
class OwedPages {
public:
    OwedPages();

    /// A figure that has been published can only shrink.
    void publish(const Owed& owed);
    [[nodiscard]] int descriptor() const { return file_.get(); }

private:
    Descriptor file_;
    std::map<off_t, off_t> starts_; ///< of our entries, by their start in slot 0
};

/// What all of them say; nothing if the register cannot be read.
[[nodiscard]] Owed read_owed();

} // namespace prealloc
