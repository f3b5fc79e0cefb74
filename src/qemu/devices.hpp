#pragma once

#include "qemu/command_line.hpp"

namespace qemu {

/// A device of the host that reads and writes the guest's RAM itself.
struct HostDevice {
    std::string sysfs_path;        ///< empty if QEMU is given only `device_file`
    std::optional<int> guest_node; ///< of the expander bridge that it sits behind
    bool is_mediated = false;      ///< it pins pages as it needs them, not all at the start
    std::string device_file = {};  ///< in /dev, or one of QEMU's descriptors in /proc/self/fd
    std::string_view interface = "VFIO";
};

/// What a guest's devices mean for its memory.
struct Devices {
    std::vector<HostDevice> passed_through;
    bool has_iommu = false;           ///< each device then has an address space of its own
    bool blocks_dma_at_start = false; ///< so VFIO pins only what the guest maps later
    /// Such a disk pins each block of RAM as QEMU makes it, before QEMU gives it a policy.
    bool has_userspace_nvme = false;
    bool has_balloon = false;
    bool reports_free_pages = false;
    bool has_vhost_user = false;

    /// "VFIO" or "vDPA", for messages.
    [[nodiscard]] std::string_view what_pins() const {
        return passed_through.empty() ? "VFIO" : passed_through.front().interface;
    }
};

[[nodiscard]] Devices read_devices(const CommandLine& line);

/// "81:0.0" as sysfs spells it, "0000:81:00.0"; nothing if QEMU would refuse it.
[[nodiscard]] std::optional<std::string> canonical_pci_address(const std::string& text);

/// The text of a property of an object or device that we do not otherwise check.
[[nodiscard]] std::string loose_text(const Entry& entry, std::string_view key);

/// True if any option of that name has `text` anywhere in it.
[[nodiscard]] bool mentions(const CommandLine& line, std::string_view option,
                            std::string_view text);

} // namespace qemu
