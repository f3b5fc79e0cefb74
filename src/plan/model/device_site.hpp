#pragma once

#include "prealloc/system/id_set.hpp"

namespace plan {

/// A passed-through device, and where it is.
struct DeviceSite {
    std::string name;
    prealloc::IdSet nodes; ///< of the host; empty if the firmware does not say
    std::optional<int> guest_node = {};

    /// "device 0000:81:00.0 is on node 1".
    [[nodiscard]] std::string text() const;
};

} // namespace plan
