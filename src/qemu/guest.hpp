#pragma once

#include "qemu/backend.hpp"
#include "qemu/devices.hpp"
#include "qemu/vcpus.hpp"

namespace qemu {

inline constexpr std::size_t backend_count_limit = 1024;

/// What a command line says about a guest's memory and CPUs.
struct Guest {
    CommandLine line;
    std::string name;
    std::vector<Backend> backends;
    Processors processors;
    /// True if guest nodes have backends of their own. If not, all counts as guest node 0.
    bool has_node_backends = false;
    Devices devices;
    bool pins_for_dma = false; ///< VFIO makes all RAM resident before the guest runs
    bool locks_memory = false; ///< and so does `mem-lock=on`
    bool locks_on_fault = false;
    std::string user; ///< that QEMU changes to, as a name or UID:GID; empty if it does not
    bool is_confidential = false;

    bool daemonizes = false;
    /// libvirt gives the vCPUs their own cpusets later, so our own mask says nothing about theirs.
    bool run_by_libvirt = false;
    bool records_or_replays = false;
    /// Why none of its memory may be touched, as in "a confidential guest"; empty if it may.
    std::string untouchable;

    /// The guest nodes that have RAM.
    [[nodiscard]] prealloc::IdSet nodes_with_ram() const;
    /// True if some of its memory is resident from the start.
    [[nodiscard]] bool has_resident_ram() const;
};

/// Throws `Unreadable`.
[[nodiscard]] Guest read_guest(const Argv& argv,
                               const ConfigReader& read_config = read_config_file);

} // namespace qemu
