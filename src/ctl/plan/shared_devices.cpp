#include "ctl/plan/shared_devices.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace ctl {

std::map<std::string, GuestSet> shared_devices(const std::vector<DeviceUser>& guests) {
    std::map<std::string, GuestSet> users;
    for (std::size_t index = 0; index < guests.size(); ++index) {
        for (const std::string& device : guests[index].devices) {
            users[device].insert(index);
        }
    }
    std::erase_if(users, [](const auto& each) { return each.second.size() < 2; });
    return users;
}

std::set<GuestSet> sets_that_run_together(const std::vector<DeviceUser>& guests) {
    std::vector<std::size_t> largest_first(guests.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    std::ranges::stable_sort(largest_first, std::greater<>(),
                             [&](std::size_t index) { return guests[index].ram_bytes; });
    std::set<GuestSet> sets;
    for (std::size_t first = 0; first < guests.size(); ++first) {
        GuestSet together{first};
        std::set<std::string> taken = guests[first].devices;
        for (const std::size_t other : largest_first) {
            const std::set<std::string>& devices = guests[other].devices;
            if (std::ranges::find_first_of(devices, taken) == devices.end()) {
                together.insert(other);
                taken.insert(devices.begin(), devices.end());
            }
        }
        sets.insert(std::move(together));
    }
    return sets;
}

} // namespace ctl
