#include "qemu/devices.hpp"

#include "prealloc/system/text.hpp"
#include "qemu/key_values.hpp"
#include "qemu/values.hpp"

#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>
#include <fmt/format.h>

namespace qemu {
namespace {

using DevicesById = std::map<std::string, const Entry*>;

/// Follows `bus=` up to an expander bridge. A bus is named after its bridge: ID, ID.0 or a path.
std::optional<int> guest_node_of(const Entry* device, const DevicesById& devices) {
    constexpr int deepest = 256; // PCI has no more buses, and the line may hold a loop
    for (int depth = 0; depth < deepest; ++depth) {
        if (const auto node = parse_unsigned(loose_text(*device, "numa_node"))) {
            return static_cast<int>(std::min<std::uint64_t>(*node, prealloc::largest_id));
        }
        const std::string bus(prealloc::base_name(loose_text(*device, "bus")));
        auto bridge = devices.find(bus);
        bridge = bridge != devices.end() ? bridge : devices.find(bus.substr(0, bus.rfind('.')));
        if (bridge == devices.end()) {
            break;
        }
        device = bridge->second;
    }
    return std::nullopt;
}

/// True if `-global` or `-set` may give that property of some device the value `wanted`.
bool is_set_elsewhere(const CommandLine& line, std::string_view property, bool wanted) {
    return std::any_of(line.entries.begin(), line.entries.end(), [&](const Entry& entry) {
        if (entry.name != "global" && entry.name != "set") {
            return false;
        }
        const std::string value = entry.section ? loose_text(entry, "value")
                                                : entry.value.substr(entry.value.rfind('=') + 1);
        return (prealloc::contains(entry.value, property) ||
                loose_text(entry, "property") == property) &&
               parse_bool(value).value_or(wanted) == wanted;
    });
}

HostDevice host_device_of(const Entry& entry, const DevicesById& devices) {
    HostDevice device{loose_text(entry, "sysfsdev"), guest_node_of(&entry, devices)};
    if (const auto address = canonical_pci_address(loose_text(entry, "host"));
        address && device.sysfs_path.empty()) {
        device.sysfs_path = "/sys/bus/pci/devices/" + *address;
    }
    if (const std::string fd = loose_text(entry, "fd"); device.sysfs_path.empty() && !fd.empty()) {
        device.device_file = "/proc/self/fd/" + fd; // as libvirt passes one under iommufd
    }
    constexpr int dashes_in_a_uuid = 4;
    const auto names = prealloc::split(device.sysfs_path, "/");
    device.is_mediated = !names.empty() && std::count(names.back().begin(), names.back().end(),
                                                      '-') == dashes_in_a_uuid;
    return device;
}

/// The value of `key` at any depth of an option that the line's reader passes over, such as
/// `file.driver` of a `-drive`, whether that is written as a list, as JSON or as a section.
std::vector<std::string> nested_values(const Entry& entry, std::string_view key) {
    std::vector<std::string> values;
    const auto is_key = [&](std::string_view word) {
        return word.substr(word.rfind('.') + 1) == key;
    };
    for (const Property& item : entry.properties.items()) {
        if (is_key(item.key)) {
            values.push_back(item.value);
        }
    }
    const auto words = prealloc::split(entry.value, ",=\"{} \t\n");
    for (std::size_t at = 0; entry.properties.items().empty() && at + 1 < words.size(); ++at) {
        if (const auto value = at + (words[at + 1] == ":" ? 2 : 1);
            is_key(words[at]) && value < words.size()) {
            values.emplace_back(words[value]);
        }
    }
    return values;
}

std::string nested_value(const Entry& entry, std::string_view key) {
    const auto values = nested_values(entry, key);
    return values.empty() ? "" : values.back();
}

/// libvirt opens a device itself, and names the descriptor's set.
std::string device_file_of(const std::string& path, const CommandLine& line) {
    for (const Entry* entry : line.all("add-fd")) {
        if (path == "/dev/fdset/" + nested_value(*entry, "set")) {
            return "/proc/self/fd/" + nested_value(*entry, "fd");
        }
    }
    return path;
}

std::optional<HostDevice> vdpa_device_of(const Entry& entry, const CommandLine& line,
                                         const DevicesById& devices) {
    const bool is_disk =
        std::ranges::count(nested_values(entry, "driver"), "virtio-blk-vhost-vdpa") > 0;
    const std::string path = nested_value(entry, is_disk ? "path" : "vhostdev");
    const bool is_vdpa = is_disk || !path.empty() ||
                         (entry.name == "netdev" && (entry.value.starts_with("vhost-vdpa,") ||
                                                     nested_value(entry, "type") == "vhost-vdpa"));
    if (!is_vdpa) {
        return std::nullopt;
    }
    HostDevice device{"", guest_node_of(&entry, devices), false,
                      path.empty() ? "/proc/self/fd/" + nested_value(entry, "vhostfd")
                                   : device_file_of(path, line),
                      "vDPA"};
    for (const Entry* front : line.all("device")) {
        if (entry.name == "netdev" && loose_text(*front, "netdev") == nested_value(entry, "id")) {
            device.guest_node = guest_node_of(front, devices);
        }
    }
    return device;
}

/// The PCI address of a disk that QEMU drives itself; nothing if the option is not for one.
std::optional<std::string> userspace_nvme_of(const Entry& entry) {
    constexpr std::string_view scheme = "nvme://";
    const std::string file = entry.name == "drive" ? nested_value(entry, "file") : entry.value;
    if (file.starts_with(scheme)) {
        return file.substr(scheme.size(), file.find('/', scheme.size()) - scheme.size());
    }
    const bool is_disk = entry.name == "drive" || entry.name == "blockdev";
    return is_disk && std::ranges::count(nested_values(entry, "driver"), "nvme") > 0
               ? std::optional(nested_value(entry, "device"))
               : std::nullopt;
}

void add_vdpa_and_nvme(const CommandLine& line, const DevicesById& by_id, Devices& devices) {
    for (const Entry& entry : line.entries) {
        if (const auto address = userspace_nvme_of(entry)) {
            devices.has_userspace_nvme = true;
            devices.passed_through.push_back(
                {"/sys/bus/pci/devices/" + canonical_pci_address(*address).value_or(*address),
                 {},
                 false,
                 "",
                 "VFIO"});
        } else if (entry.name == "netdev" || entry.name == "device" || entry.name == "blockdev") {
            if (auto device = vdpa_device_of(entry, line, by_id)) {
                devices.passed_through.push_back(std::move(*device));
            }
        }
    }
}

} // namespace

std::string loose_text(const Entry& entry, std::string_view key) {
    const Property* property = entry.properties.find(key);
    return property != nullptr ? property->value : "";
}

bool mentions(const CommandLine& line, std::string_view option, std::string_view text) {
    const auto entries = line.all(option);
    return std::any_of(entries.begin(), entries.end(), [&](const Entry* entry) {
        const auto& items = entry->properties.items();
        return prealloc::contains(entry->value, text) ||
               std::any_of(items.begin(), items.end(), [&](const Property& item) {
                   return prealloc::contains(item.value, text);
               });
    });
}

std::optional<std::string> canonical_pci_address(const std::string& text) {
    // QEMU reads each field with strtoul, which takes blanks, a sign and 0x too.
    std::vector<unsigned long> fields;
    std::string separators;
    for (const char* rest = text.c_str();; ++rest) {
        char* end = nullptr;
        fields.push_back(std::strtoul(rest, &end, 16));
        if (end == rest) {
            return std::nullopt;
        }
        if (rest = end; *rest == '\0') {
            break;
        }
        separators += *rest;
    }
    if (separators == ":.") {
        fields.insert(fields.begin(), 0);
    } else if (separators != "::.") {
        return std::nullopt;
    }
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", fields[0], fields[1], fields[2], fields[3]);
}

Devices read_devices(const CommandLine& line) {
    const auto entries = line.all("device");
    DevicesById by_id;
    for (const Entry* entry : entries) {
        by_id[loose_text(*entry, "id")] = entry;
    }
    by_id.erase("");
    const bool reports_by_default = is_set_elsewhere(line, "free-page-reporting", true);
    Devices devices;
    devices.has_iommu = mentions(line, "machine", "smmuv3");
    devices.blocks_dma_at_start = is_set_elsewhere(line, "boot-bypass", false);

    for (const char* option : {"netdev", "nic"}) {
        for (const Entry* entry : line.all(option)) {
            const bool is_json = entry->value.starts_with('{');
            devices.has_vhost_user =
                devices.has_vhost_user || loose_text(*entry, "type") == "vhost-user" ||
                (is_json ? prealloc::contains(entry->value, "\"vhost-user\"")
                         : parse_key_values(entry->value, "type").string("type") == "vhost-user");
        }
    }

    for (const Entry* entry : entries) {
        const std::string driver = loose_text(*entry, "driver");
        if (driver.starts_with("vfio-pci") || driver == "vfio-platform") {
            devices.passed_through.push_back(host_device_of(*entry, by_id));
        } else if (driver.starts_with("virtio-balloon") || driver == "hv-balloon") {
            devices.has_balloon = true;
            devices.reports_free_pages =
                devices.reports_free_pages ||
                parse_bool(loose_text(*entry, "free-page-reporting")).value_or(reports_by_default);
        } else if (prealloc::contains(driver, "-iommu") || driver == "arm-smmuv3") {
            devices.has_iommu = true;
            devices.blocks_dma_at_start |= parse_bool(loose_text(*entry, "boot-bypass")) == false;
        } else if (driver.starts_with("vhost-user")) {
            devices.has_vhost_user = true;
        }
    }
    add_vdpa_and_nvme(line, by_id, devices);
    return devices;
}

} // namespace qemu
