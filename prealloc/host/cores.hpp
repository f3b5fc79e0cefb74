#pragma once

#include "prealloc/system/sysroot.hpp"

namespace prealloc {

/// A physical core.
struct Core {
    IdSet cpus;        ///< its online hardware threads
    int cache = -1;    ///< the lowest CPU that shares its L3 cache; -1 if unknown
    bool slow = false; ///< an efficiency core of a hybrid processor
};

/// The cores that `online` CPUs make up, by lowest CPU. This reads several files a core.
[[nodiscard]] std::vector<Core> read_cores(const Sysroot& root, const IdSet& online);

} // namespace prealloc
