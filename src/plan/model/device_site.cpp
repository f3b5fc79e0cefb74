#include "plan/model/device_site.hpp"

#include <algorithm>

namespace plan {

std::string DeviceSite::text() const {
    return "device " + name + " is on " +
           (nodes.empty() ? "no node that the host names" : prealloc::name_ids("node", nodes));
}

std::vector<DeviceSite> busiest(std::vector<DeviceSite> devices) {
    auto most = DeviceSite::Traffic::storage;
    for (const DeviceSite& device : devices) {
        most = device.nodes.empty() ? most : std::max(most, device.traffic);
    }
    std::erase_if(
        devices, [&](const DeviceSite& each) { return each.traffic < most || each.nodes.empty(); });
    return devices;
}

prealloc::IdSet device_nodes(const std::vector<DeviceSite>& devices) {
    prealloc::IdSet nodes;
    for (const DeviceSite& device : devices) {
        nodes |= device.nodes;
    }
    return nodes;
}

} // namespace plan
