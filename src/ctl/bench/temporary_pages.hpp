#pragma once

#include "prealloc/pools/pools.hpp"
#include "prealloc/system/descriptor.hpp"

namespace bench {

/// Pages added to the pools. The destructor returns once they are out again.
class TemporaryPages {
public:
    explicit TemporaryPages(const prealloc::PoolCounts& growth);
    TemporaryPages(const TemporaryPages&) = delete;
    TemporaryPages& operator=(const TemporaryPages&) = delete;
    ~TemporaryPages();

private:
    prealloc::PoolCounts before_;
    prealloc::Descriptor lifeline_;
};

} // namespace bench
