#pragma once

#include "plan/model/device_site.hpp"
#include "prealloc/pools/pools.hpp"
#include "qemu/processes.hpp"
#include "report/fill_record.hpp"
#include "report/start_record.hpp"

namespace status {

struct RunningVcpu {
    int index = 0;
    int thread = 0;
    prealloc::IdSet cpus;
    std::optional<double> steal_percent = {}; ///< once `status::measure_steal` has run
};

/// A QEMU process, as /proc describes it.
struct RunningGuest {
    int pid = 0;
    std::string name; ///< empty without `-name`
    std::optional<std::string> uuid;
    std::vector<RunningVcpu> vcpus;
    bool vcpus_inferred = false; ///< its threads have no names, so vcpu_threads.cpp had to guess
    /// Mapped pages of guest RAM; nothing if this user may not look, or if it may be arriving.
    std::optional<prealloc::PoolCounts> pages;
    bool may_be_arriving = false; ///< see arriving.hpp
    /// How much of its ordinary memory on each node is in transparent huge pages.
    std::map<prealloc::PoolId, std::uint64_t> transparent_huge_bytes;
    std::vector<plan::DeviceSite> devices;
    std::optional<report::FillRecord> background_fill;
    bool is_libvirts = false;
    /// Once `status::find_wrapped` has run; nothing if that cannot be told.
    std::optional<bool> is_wrapped;
    std::optional<report::StartRecord> start;

    /// "web (PID 12)", or "PID 12".
    [[nodiscard]] std::string label() const;
    [[nodiscard]] std::uint64_t bytes_on(int node) const;
    /// Nothing for hugepages of a pool.
    [[nodiscard]] std::optional<std::uint64_t>
    transparent_bytes_in(prealloc::PoolId pages_of) const;
    /// "2 GiB in 2 MiB pages on node 0", or the like for ordinary memory, for each of `pages`.
    [[nodiscard]] std::vector<std::string> memory_lines() const;
};

[[nodiscard]] RunningGuest examine_guest(const prealloc::Sysroot& root,
                                         const qemu::Process& process);

} // namespace status
