// The pieces of JSON that more than one command prints.
#pragma once

#include "output/json.hpp"
#include "plan/model/device_site.hpp"
#include "prealloc/pools/pools.hpp"

#include <optional>

namespace report {

template <typename Value>
[[nodiscard]] output::Json or_null(const std::optional<Value>& value) {
    return value ? output::Json(*value) : output::Json();
}

/// A list with `convert(item)` for each of `items`.
template <typename Items, typename Convert>
[[nodiscard]] output::Json list_json(const Items& items, const Convert& convert) {
    output::Json list = output::Json::array();
    for (const auto& item : items) {
        list.push_back(convert(item));
    }
    return list;
}

[[nodiscard]] output::Json pages_json(const prealloc::PoolCounts& counts);
[[nodiscard]] output::Json devices_json(const std::vector<plan::DeviceSite>& devices);
[[nodiscard]] output::Json milliseconds_or_null(std::optional<std::uint64_t> microseconds);

} // namespace report
