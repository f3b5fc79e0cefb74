#include "survey/device_sites.hpp"

#include <filesystem>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

namespace survey {
namespace {

using plan::DeviceSite;
using std::filesystem::path;

/// Its folder by its device number; empty if it is no character device.
std::string sysfs_path_of(const std::string& file, const std::string& process) {
    const bool is_descriptor = prealloc::parent_directory(file) == "/proc/self/fd";
    const std::string own = is_descriptor ? process + file.substr(file.find("/fd/")) : file;
    struct statx facts {};
    if ((!is_descriptor && prealloc::parent_directory(file) != "/dev") ||
        ::statx(AT_FDCWD, own.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &facts) != 0 ||
        !S_ISCHR(facts.stx_mode)) {
        return {};
    }
    return fmt::format("/sys/dev/char/{}:{}", facts.stx_rdev_major, facts.stx_rdev_minor);
}

/// A mediated or vDPA device has no node of its own, but lies beneath one that has.
path folder_with_node(const prealloc::Sysroot& root, const std::string& sysfs_path) {
    if (!sysfs_path.starts_with("/sys/") || prealloc::contains(sysfs_path, "/..")) {
        return {};
    }
    std::error_code absent;
    for (path folder = std::filesystem::canonical(root.path(sysfs_path), absent);
         folder.has_relative_path(); folder = folder.parent_path()) {
        if (std::filesystem::is_regular_file(folder / "numa_node", absent)) {
            return folder;
        }
    }
    return {};
}

/// By its PCI class, as in "0x030000".
DeviceSite::Traffic traffic_of(std::string_view pci_class) {
    const auto is = [&](std::string_view code) { return pci_class.starts_with(code); };
    if (is("0x01")) {
        return DeviceSite::Traffic::storage;
    }
    // Sound, bridges, serial ports, input, and serial buses such as USB, but for InfiniBand.
    const bool is_minor =
        is("0x04") || is("0x06") || is("0x07") || is("0x09") || (is("0x0c") && !is("0x0c06"));
    return is_minor ? DeviceSite::Traffic::little : DeviceSite::Traffic::much;
}

} // namespace

std::vector<DeviceSite> sites_of(const prealloc::Sysroot& root, const qemu::Devices& devices,
                                 const std::string& process) {
    std::vector<DeviceSite> sites;
    for (const qemu::HostDevice& device : devices.passed_through) {
        const bool is_named = !device.sysfs_path.empty();
        const path folder = folder_with_node(
            root, is_named ? device.sysfs_path : sysfs_path_of(device.device_file, process));
        const auto text = [&](const char* file) {
            return folder.empty() ? "" : prealloc::Sysroot().text_or_empty(folder / file);
        };
        const std::string known_as = is_named         ? device.sysfs_path
                                     : folder.empty() ? device.device_file
                                                      : folder.string();
        const auto names = prealloc::split(known_as, "/");
        sites.push_back({names.empty() || known_as.starts_with("/proc/self/fd/")
                             ? "(a descriptor)"
                             : std::string(names.back()),
                         prealloc::IdSet::parse(text("numa_node"))
                             .value_or(prealloc::IdSet{}), // -1 if the firmware does not say
                         device.guest_node, traffic_of(text("class"))});
    }
    return sites;
}

} // namespace survey
