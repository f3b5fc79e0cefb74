#pragma once

#include "qemu/command_line.hpp"
#include "qemu/machine_types.hpp"

namespace qemu {

/// What follows from the machine type.
struct Machine {
    Properties properties; ///< all `-machine` options, with `-smp` under `smp.`
    std::string type;      ///< without Proxmox's `+pveN`; empty for the binary's default
    Board board;
    /// The name of the RAM block that `-m` makes; empty where we do not know it.
    std::string default_ram_id;
    bool prefers_sockets = false; ///< `-smp N` means N sockets, not N cores
};

[[nodiscard]] Machine read_machine(const CommandLine& line);

/// The boot RAM in bytes: what `-m` or `-machine memory.size` gives, or else the machine's default.
/// Nothing if that is not known, or if backends take its place.
[[nodiscard]] std::optional<std::uint64_t> read_ram_size(const CommandLine& line,
                                                         const Machine& machine);

} // namespace qemu
