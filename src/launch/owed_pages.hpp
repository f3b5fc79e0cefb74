#pragma once

#include "prealloc/descriptor.hpp"
#include "prealloc/fill.hpp"
#include "prealloc/pools.hpp"

namespace launch {

/// Tells all launches and the service which free pages are spoken for, node by node, which the
/// kernel's host-wide reservation cannot. The entries end with this object's last descriptor.
class OwedPages {
public:
    OwedPages();

    void publish(const prealloc::PoolCounts& pages);
    [[nodiscard]] int descriptor() const { return file_.get(); }

private:
    prealloc::Descriptor file_;
    std::map<prealloc::PoolId, off_t> starts_;
};

/// No more of `pages` than a fill has left to do on each node.
[[nodiscard]] prealloc::PoolCounts still_owed(prealloc::PoolCounts pages,
                                              const prealloc::FillProgress& progress);

/// What all of them say; nothing if the register cannot be read.
[[nodiscard]] prealloc::PoolCounts read_owed_pages();

} // namespace launch
