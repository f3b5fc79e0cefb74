#include "report/json_parts.hpp"

namespace report {

using output::Json;

Json pages_json(const prealloc::PoolCounts& counts) {
    return list_json(counts, [](const auto& each) {
        const auto& [pool, pages] = each;
        return Json{{"node", pool.node}, {"page_size", pool.page_size}, {"pages", pages}};
    });
}

Json devices_json(const std::vector<plan::DeviceSite>& devices) {
    return list_json(devices, [](const plan::DeviceSite& device) {
        return Json{{"name", device.name},
                    {"node", device.nodes.empty() ? Json() : Json(device.nodes.front())}};
    });
}

Json milliseconds_or_null(std::optional<std::uint64_t> microseconds) {
    return microseconds ? Json(static_cast<double>(*microseconds) / 1000) : Json();
}

} // namespace report
