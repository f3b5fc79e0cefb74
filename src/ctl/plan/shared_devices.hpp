// A device is passed through to one guest at a time. So domains that name the same one never run
// together, and their needs must not be added up.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace ctl {

/// Guests, by their indexes.
using GuestSet = std::set<std::size_t>;

struct DeviceUser {
    std::set<std::string> devices;
    std::uint64_t ram_bytes = 0;
};

/// The devices that more than one guest names, with those guests.
[[nodiscard]] std::map<std::string, GuestSet> shared_devices(const std::vector<DeviceUser>& guests);

/// Sets of guests that can run at the same time; just one, if no device is shared. There can be too
/// many to try all, so each guest gets one: itself, and the largest others that can run beside it.
[[nodiscard]] std::set<GuestSet> sets_that_run_together(const std::vector<DeviceUser>& guests);

} // namespace ctl
