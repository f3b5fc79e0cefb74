// libvirt's conversion to a command line is no dry run. It makes a tap device for each interface
// and runs its script, and it fails for want of a secret, a storage pool or numad's advice. So it
// gets the domain without the devices that have no bearing on memory, and the few that have a
// bearing but need the host are put on the line afterwards.
#include "libvirt/reduce.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/shell_words.hpp"

#include <cstdlib>
#include <filesystem>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>

namespace libvirt {
namespace {

using Words = std::vector<std::string>;

/// libvirt reads the parts of an address as C does: 0x1f, 31 or 037.
unsigned long number_at(const Xml& domain, const std::string& path, xmlNode* from) {
    return std::strtoul(domain.text(path, from).c_str(), nullptr, 0);
}

/// The bus tells which guest node a device belongs to.
std::string bus_of(const Xml& domain, xmlNode* device) {
    const auto index = number_at(domain, "address[@type='pci']/@bus", device);
    const std::string alias = domain.text(fmt::format(
        "devices/controller[@type='pci'][@index={}]/alias/@name[starts-with(., 'ua-')]", index));
    return index == 0 ? "" : ",bus=" + (alias.empty() ? fmt::format("pci.{}", index) : alias);
}

std::vector<xmlNode*> passed_through(const Xml& domain) {
    return domain.all("devices/hostdev[@type='pci' or @type='mdev'] | "
                      "devices/interface[@type='hostdev'][source/address/@type='pci']");
}

/// Those that QEMU drives itself, through VFIO.
std::vector<xmlNode*> nvme_disks(const Xml& domain) {
    return domain.all("devices/disk/descendant-or-self::*[@type='nvme'][source/address]");
}

std::string sysfs_path_of(const Xml& domain, xmlNode* device) {
    const auto part = [&](const std::string& name) {
        return number_at(domain, "source/address/@" + name, device);
    };
    const std::string uuid = domain.text("source/address/@uuid", device);
    return uuid.empty() ? fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}",
                                      part("domain"), part("bus"), part("slot"), part("function"))
                        : "/sys/bus/mdev/devices/" + uuid;
}

Words stand_in_devices(const Xml& domain) {
    Words words;
    const auto add = [&](const std::string& device) {
        words.insert(words.end(), {"-device", device});
    };
    for (xmlNode* device : passed_through(domain)) {
        const std::string model = domain.text("self::*[@type='mdev']/@model", device);
        const std::filesystem::path path = sysfs_path_of(domain, device);
        add((model.empty() ? "vfio-pci,host=" + path.filename().string()
                           : model + ",sysfsdev=" + path.string()) +
            bus_of(domain, device));
    }
    for (xmlNode* nic : domain.all("devices/interface[@type='vdpa']")) {
        const std::string id = fmt::format("vdpa{}", words.size());
        words.insert(words.end(), {"-netdev", fmt::format("vhost-vdpa,id={},vhostdev={}", id,
                                                          domain.text("source/@dev", nic))});
        add("virtio-net-pci,netdev=" + id + bus_of(domain, nic));
    }
    for (xmlNode* disk : domain.all("devices/disk[@type='vhostvdpa']")) {
        words.insert(words.end(), {"-blockdev", "driver=virtio-blk-vhost-vdpa,path=" +
                                                    domain.text("source/@dev", disk)});
    }
    for (xmlNode* disk : nvme_disks(domain)) {
        const std::filesystem::path path = sysfs_path_of(domain, disk);
        words.insert(words.end(), {"-blockdev", "driver=nvme,device=" + path.filename().string()});
    }
    if (domain.has("devices/interface[@type='vhostuser']")) {
        words.insert(words.end(), {"-netdev", "vhost-user,id=hostnet0"});
    }
    if (domain.has("devices/disk[@type='vhostuser']")) {
        add("vhost-user-blk-pci");
    }
    if (domain.has("devices/filesystem/driver[@type='virtiofs']")) {
        add("vhost-user-fs-pci");
    }
    return words;
}

void read_tuning(const Xml& domain, Start& start) {
    start.vcpu_cpus = domain.text("vcpu[not(@placement='auto')]/@cpuset");
    start.emulator_cpus = domain.has("cputune/emulatorpin")
                              ? domain.text("cputune/emulatorpin/@cpuset")
                              : start.vcpu_cpus;
    for (xmlNode* pin : domain.all("cputune/vcpupin")) {
        const auto vcpu = prealloc::parse_number(prealloc::trim(domain.text("@vcpu", pin)));
        start.vcpu_pins[static_cast<int>(vcpu.value_or(0))] = domain.text("@cpuset", pin);
    }
    start.memory_nodes = domain.text("numatune/memory/@nodeset");
    start.memory_mode = domain.text("numatune/memory/@mode");
    for (xmlNode* cell : domain.all("numatune/memnode")) {
        start.cell_nodes.push_back(domain.text("@nodeset", cell));
    }
}

} // namespace

void read_memory_backing(const Xml& xml, Domain& domain) {
    domain.uses_hugepages = xml.has("memoryBacking/hugepages");
    domain.preallocates = xml.has("memoryBacking/allocation[@mode='immediate'] | "
                                  "memoryBacking/locked | devices/hostdev[@type='pci'] | "
                                  "devices/interface[@type='hostdev' or @type='vdpa'] | "
                                  "devices/disk[@type='vhostvdpa']");
}

Start start_from(Xml domain, const std::function<std::string(const std::string&)>& to_native) {
    if (!domain.has("/domain")) {
        throw prealloc::Error("its root element is not <domain>");
    }
    Start start;
    start.name = domain.text("name");
    start.uuid = domain.text("uuid");
    start.asks_numad = domain.has("vcpu[@placement='auto'] | numatune/memory[@placement='auto']");
    domain.remove(
        "vcpu/@placement[.='auto'] | numatune/memory[not(@nodeset) or @placement='auto']");
    read_tuning(domain, start);
    const Words stand_ins = stand_in_devices(domain);
    domain.remove("os/bios"); // it may need a serial port
    domain.remove("devices/*[not(self::emulator or self::controller or self::memory or "
                  "self::memballoon or self::iommu or self::shmem[not(server)])]");

    for (std::string& word : qemu::shell_words(to_native(domain.to_string()))) {
        const auto equals = word.find('=');
        if (start.argv.empty() && !word.starts_with('/') && equals != std::string::npos) {
            start.environment[word.substr(0, equals)] = word.substr(equals + 1);
        } else {
            start.argv.push_back(std::move(word));
        }
    }
    if (start.argv.empty()) {
        throw prealloc::Error("libvirt gives an empty command line");
    }
    start.argv.insert(start.argv.end(), stand_ins.begin(), stand_ins.end());
    return start;
}

} // namespace libvirt
