#pragma once

#include "prealloc/host/mounts.hpp"

namespace prealloc {

/// A process's place in the hierarchy that has some controller.
struct Cgroup {
    bool version1 = false;
    std::string path;
    Mount mount;
    std::vector<std::string> lineage; ///< its directory and every visible one above it, top first
};

/// The cgroup of `process`, a PID or "self"; with `instead`, the one of that path.
[[nodiscard]] Cgroup find_cgroup(const Sysroot& root, const std::vector<Mount>& mounts,
                                 const std::string& controller, const std::string& process = "self",
                                 const std::string& instead = "");

/// A limit on ordinary memory, on a process's cgroup or on one above it.
struct MemoryLimit {
    std::string file;
    std::uint64_t limit_bytes = 0;
    std::uint64_t used_bytes = 0; ///< without what the kernel can reclaim
    std::uint64_t inode = 0;      ///< of its file, which is the same in every namespace
};

/// Those that kill, and `memory.high`, above which faults slow to a crawl. `process` is a PID or
/// "self".
[[nodiscard]] std::vector<MemoryLimit> read_memory_limits(const Sysroot& root,
                                                          const std::vector<Mount>& mounts,
                                                          const std::string& process = "self");

/// A hugetlb limit that is set on a process's cgroup or on one above it.
struct HugetlbLimit {
    std::string file;
    std::uint64_t page_size = 0;
    std::uint64_t limit_bytes = 0;
    std::uint64_t used_bytes = 0;
    bool on_reservations = false;
    /// What the cgroup has reserved, touched or not, if it counts that.
    std::optional<std::uint64_t> reserved_bytes = {};

    [[nodiscard]] std::uint64_t free_pages() const;
};

/// The limits, cgroup v1 or v2, on `process`: a PID or "self". Unreadable ones are left out.
/// With `instead`, those on the cgroup of that path in the same hierarchy.
/// Where hugepages are charged to the memory controller too, `memory.max` is among them.
[[nodiscard]] std::vector<HugetlbLimit>
read_hugetlb_limits(const Sysroot& root, const std::vector<Mount>& mounts,
                    const std::vector<std::uint64_t>& page_sizes, const std::string& process,
                    const std::string& instead = "");

} // namespace prealloc
