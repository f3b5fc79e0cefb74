#pragma once

#include "prealloc/system/id_set.hpp"

namespace plan {

/// A passed-through device, and where it is.
struct DeviceSite {
    std::string name;
    prealloc::IdSet nodes; ///< of the host; empty if the firmware does not say
    std::optional<int> guest_node = {};
    /// How much it gains from memory on its own node. One of unknown class counts in full.
    enum class Traffic { little, storage, much } traffic = Traffic::much;

    /// "device 0000:81:00.0 is on node 1".
    [[nodiscard]] std::string text() const;
};

/// Those that memory should be near. Disks count only where nothing else does.
[[nodiscard]] std::vector<DeviceSite> busiest(std::vector<DeviceSite> devices);
[[nodiscard]] prealloc::IdSet device_nodes(const std::vector<DeviceSite>& devices);

} // namespace plan
