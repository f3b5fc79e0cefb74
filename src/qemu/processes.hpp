#pragma once

#include "prealloc/pools.hpp"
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

/// The pages that are present in one mapping.
struct Mapping {
    bool is_hugetlb = false;
    std::uint64_t page_size = 0;
    prealloc::PageCounts pages = {};
};

/// By address, for a `process` such as /proc/12. None if this user may not look.
[[nodiscard]] std::map<std::uint64_t, Mapping> read_mappings(const prealloc::Sysroot& root,
                                                             const std::string& process);

/// The bytes that each mapping has in transparent huge pages, by address.
[[nodiscard]] std::map<std::uint64_t, std::uint64_t>
read_transparent_huge_bytes(const prealloc::Sysroot& root, const std::string& process);

/// Every QEMU on the host, started by us or not.
[[nodiscard]] std::vector<Process> find_processes(const prealloc::Sysroot& root);

/// What the process's command line says; nothing if that cannot be read.
[[nodiscard]] std::optional<Guest> described_guest(const prealloc::Sysroot& root,
                                                   const Process& process);

} // namespace qemu
