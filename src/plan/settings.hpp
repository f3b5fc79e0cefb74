#pragma once

#include "prealloc/id_set.hpp"

#include <cstdint>

namespace plan {

using prealloc::IdSet;

enum class PinMode { none, numa, one_to_one, list };

/// What the operator asked for. The defaults are those of the command line.
struct Settings {
    PinMode pin = PinMode::numa;
    std::vector<int> pin_list; ///< the CPU of each vCPU, for `PinMode::list`
    IdSet reserved_cpus;       ///< never dedicated by `PinMode::one_to_one`

    bool auto_nodes = false;
    IdSet host_nodes;
    std::uint64_t hugepages = 0; ///< the page size to move ordinary RAM to; 0 to leave it
    bool grow_pool = false;

    unsigned threads = 0; ///< workers per node; 0 for one per CPU
    bool fill_on_all_cpus = false;
    IdSet fill_cpus;
    bool handover = true;
    bool background_fill = false;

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
