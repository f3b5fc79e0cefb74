#include "survey/device_sites.hpp"

#include <filesystem>

namespace survey {
namespace {

using plan::DeviceSite;
using prealloc::IdSet;

/// A mediated or platform device has no node of its own, but lies beneath one that has.
IdSet node_of(const prealloc::Sysroot& root, const qemu::HostDevice& device) {
    std::error_code absent;
    auto directory = std::filesystem::canonical(root.path(device.sysfs_path), absent);
    for (; !device.sysfs_path.empty() && directory.has_relative_path();
         directory = directory.parent_path()) {
        if (const auto text = prealloc::Sysroot().text_or_empty(directory / "numa_node");
            !text.empty()) {
            return IdSet::parse(text).value_or(IdSet{}); // -1 where the firmware does not say
        }
    }
    return {};
}

} // namespace

std::vector<DeviceSite> sites_of(const prealloc::Sysroot& root, const qemu::Devices& devices) {
    std::vector<DeviceSite> sites;
    for (const qemu::HostDevice& device : devices.passed_through) {
        const auto names = prealloc::split(device.sysfs_path, "/");
        sites.push_back({names.empty() ? "(a descriptor)" : std::string(names.back()),
                         node_of(root, device), device.guest_node});
    }
    return sites;
}

} // namespace survey
