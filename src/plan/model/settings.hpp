#pragma once

#include "prealloc/system/memory_policy.hpp"

#include <cstdint>
#include <map>

namespace plan {

using prealloc::IdSet;

enum class PinMode { none, numa, one_to_one, list };

/// Where libvirt will pin a domain's vCPUs. An empty set stands for all.
struct VcpuPins {
    IdSet vcpu_cpus; ///< for a vCPU that is not in `vcpu_pins`
    std::map<int, IdSet> vcpu_pins;

    [[nodiscard]] const IdSet& cpus_of_vcpu(int index) const {
        return vcpu_pins.contains(index) ? vcpu_pins.at(index) : vcpu_cpus;
    }
};

/// All that libvirt will confine a domain's QEMU to.
struct DomainLimits : VcpuPins {
    IdSet emulator_cpus;
    IdSet nodes;
    prealloc::MemoryPolicy policy;
    bool runs_as_root = false;
};

/// What the operator asked for. The defaults are those of the command line.
struct Settings {
    PinMode pin = PinMode::numa;
    std::vector<int> pin_list; ///< the CPU of each vCPU, for `PinMode::list`
    IdSet reserved_cpus;       ///< never dedicated by `PinMode::one_to_one`

    bool auto_nodes = false;
    IdSet host_nodes;
    std::uint64_t hugepages = 0; ///< the page size to move ordinary RAM to; 0 to leave it
    bool always_preallocates = false;
    bool grow_pool = false;

    unsigned threads = 0; ///< workers per node; 0 for one per CPU
    bool fill_on_all_cpus = false;
    IdSet fill_cpus;
    bool handover = true;
    bool background_fill = false;
    bool keep_warm = false;

    /// The plan is for a later start, so what libvirt prepares for a start is not there yet.
    bool is_forecast = false;
    /// In a forecast for a domain, this replaces the confinement of the process that plans.
    std::optional<DomainLimits> domain;

    [[nodiscard]] bool dedicates_cpus() const {
        return pin == PinMode::one_to_one || pin == PinMode::list;
    }
    /// True if the guest would be another without us, and not merely slower to start.
    [[nodiscard]] bool changes_the_guest() const {
        return hugepages != 0 || grow_pool || assigns_nodes() || dedicates_cpus();
    }
    [[nodiscard]] Settings only_pins() const {
        Settings settings;
        settings.pin = pin;
        settings.pin_list = pin_list;
        settings.reserved_cpus = reserved_cpus;
        return settings;
    }

    [[nodiscard]] bool assigns_nodes() const { return auto_nodes || !host_nodes.empty(); }
};

} // namespace plan
