#pragma once

#include "prealloc/pools/pools.hpp"
#include "qemu/guest.hpp"

// The QEMUs that are running, as /proc shows them.
namespace qemu {

struct Process {
    int pid = 0;
    std::string name;
    std::vector<std::string> argv;

    /// Of `-uuid`, in lower case.
    [[nodiscard]] std::optional<std::string> uuid() const;
};

/// Every QEMU on the host, started by us or not.
[[nodiscard]] std::vector<Process> find_processes(const prealloc::Sysroot& root);

/// What the process's command line says; nothing if that cannot be read.
[[nodiscard]] std::optional<Guest> described_guest(const prealloc::Sysroot& root,
                                                   const Process& process);

} // namespace qemu
