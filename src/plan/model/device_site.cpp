#include "plan/model/device_site.hpp"

namespace plan {

std::string DeviceSite::text() const {
    return "device " + name + " is on " +
           (nodes.empty() ? "no node that the host names" : prealloc::name_ids("node", nodes));
}

} // namespace plan
