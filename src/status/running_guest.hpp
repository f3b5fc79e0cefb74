#pragma once

#include "prealloc/pools.hpp"
#include "qemu/guest.hpp"
#include "status/fill_record.hpp"
#include "status/start_record.hpp"

namespace status {

struct RunningVcpu {
    int index = 0;
    int thread = 0;
    prealloc::IdSet cpus;
    std::optional<double> steal_percent = {}; ///< once `steal::measure_steal` has run
};

/// A QEMU process, as /proc describes it.
struct RunningGuest {
    int pid = 0;
    std::string name; ///< empty without `-name`
    std::vector<RunningVcpu> vcpus;
    bool vcpus_inferred = false; ///< its threads have no names, so they were told by their habits
    /// Mapped pages of guest RAM; nothing if this user may not look.
    std::optional<prealloc::PoolCounts> pages;
    std::optional<FillRecord> background_fill;
    bool is_libvirts = false;
    /// Once `history::find_wrapped` has run; nothing if that cannot be told.
    std::optional<bool> is_wrapped;
    std::optional<StartRecord> start;

    /// "web (PID 12)", or "PID 12".
    [[nodiscard]] std::string label() const;
    [[nodiscard]] std::uint64_t bytes_on(int node) const;
};

struct QemuProcess {
    int pid = 0;
    std::string name;
    std::vector<std::string> argv;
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

/// Every QEMU on the host, started by us or not.
[[nodiscard]] std::vector<QemuProcess> find_qemu_processes(const prealloc::Sysroot& root);

/// What the process's command line says; nothing if that cannot be read.
[[nodiscard]] std::optional<qemu::Guest> described_guest(const prealloc::Sysroot& root,
                                                         const QemuProcess& process);

[[nodiscard]] RunningGuest examine_guest(const prealloc::Sysroot& root, const QemuProcess& process);

} // namespace status
