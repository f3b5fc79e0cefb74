#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace libvirt {

struct DomainId {
    std::string name;
    std::string uuid;
};

/// A domain holds up to three copies of its <emulator>. Those that it lacks are empty.
struct Domain {
    std::string name;
    std::string uuid;
    std::string emulator;         ///< of its definition; a transient domain has none
    std::string running_emulator; ///< that its QEMU was started with
    std::string saved_emulator;   ///< in its managed save
    std::string unreadable_save;  ///< why libvirt cannot read its managed save
    bool uses_hugepages = false;
    bool preallocates = false; ///< by <allocation mode='immediate'/>, <locked/> or VFIO

    [[nodiscard]] bool is_running() const { return !running_emulator.empty(); }
    [[nodiscard]] bool is_persistent() const { return !emulator.empty(); }
    /// True if QEMU zeroes its RAM before it runs, which is what the wrapper makes quicker.
    [[nodiscard]] bool would_gain() const { return uses_hugepages || preallocates; }
};

/// How libvirt would start a domain. Sets of CPUs and nodes are as libvirt writes them, and empty
/// for "all".
struct Start {
    std::string name;
    std::string uuid;
    /// Without the devices that have no bearing on memory: see reduce.cpp.
    std::vector<std::string> argv;
    std::map<std::string, std::string> environment;
    std::string emulator_cpus;
    std::string vcpu_cpus; ///< for a vCPU without a <vcpupin>
    std::map<int, std::string> vcpu_pins;
    std::string memory_mode; ///< of <numatune><memory>
    std::string memory_nodes;
    std::vector<std::string> cell_nodes; ///< of each <memnode>
    bool asks_numad = false;
    bool runs_as_root = false;
};

/// Where an <emulator> can be changed.
enum class Copy { definition, managed_save };

} // namespace libvirt
