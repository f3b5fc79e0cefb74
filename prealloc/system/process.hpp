// What /proc says of a process. Its name and its paths are its own text, so a field counts only
// where the kernel puts it.
#pragma once

#include "prealloc/system/sysroot.hpp"

#include <functional>
#include <map>

namespace prealloc {

/// "/proc/12".
[[nodiscard]] std::string process_directory(pid_t pid);
/// The same for our own id of a process, where /proc may be that of an outer PID namespace.
[[nodiscard]] std::string find_process_directory(pid_t pid);

enum class Namespace { pid, cgroup };
/// True if this process is not in the host's.
[[nodiscard]] bool is_in_own_namespace(Namespace kind);

/// The `status` file of a process or a thread. All is empty or 0 if that has gone.
class ProcessStatus {
public:
    explicit ProcessStatus(const std::string& directory = "/proc/self", const Sysroot& root = {})
        : text_(root.text_or_empty(directory + "/status")) {}

    [[nodiscard]] bool exists() const { return !text_.empty(); }
    /// A `field` is named without its colon.
    [[nodiscard]] std::string_view text(const std::string& field) const;
    [[nodiscard]] std::vector<std::uint64_t> numbers(const std::string& field) const;
    /// The first of those.
    [[nodiscard]] std::uint64_t number(const std::string& field) const;
    [[nodiscard]] std::uint64_t bytes(const std::string& field) const;
    /// Of signals or capabilities.
    [[nodiscard]] std::uint64_t bits(const std::string& field) const;
    [[nodiscard]] IdSet ids(const std::string& field) const;
    /// The ordinary memory that it has in use, without the cache of files on disks.
    [[nodiscard]] std::uint64_t ordinary_bytes() const;

private:
    std::string text_;
};

[[nodiscard]] std::vector<std::string> read_arguments(const std::string& directory,
                                                      const Sysroot& root = {});

/// An entry of `maps`, for which the kernel walks no pages.
struct ListedMapping {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    bool is_writable = false;
    bool is_shared = false;
    dev_t device = 0;
};

/// By address. None if this user may not look.
[[nodiscard]] std::vector<ListedMapping> read_listed_mappings(const std::string& directory,
                                                              const Sysroot& root = {});

/// An entry of `smaps`.
struct MappedRange {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    /// Writable and kept from children. QEMU marks a guest's RAM so, and not its own heap.
    bool is_ram_block = false;
    bool is_hugetlb = false;

    std::uint64_t transparent_huge_bytes = 0;
};

/// Goes up through the mappings until `visit` returns false. The kernel walks each one's pages.
void visit_mapped_ranges(const std::string& directory, const Sysroot& root,
                         const std::function<bool(const MappedRange&)>& visit);
/// All of them, by their start.
[[nodiscard]] std::map<std::uint64_t, MappedRange> read_mapped_ranges(const std::string& directory,
                                                                      const Sysroot& root = {});

/// An entry of `numa_maps`.
struct PresentPages {
    bool is_hugetlb = false;
    std::uint64_t page_size = 0;
    std::map<int, std::uint64_t> by_node;
};

/// By the start of each mapping. None if this user may not look.
[[nodiscard]] std::map<std::uint64_t, PresentPages> read_present_pages(const std::string& directory,
                                                                       const Sysroot& root = {});

/// The start and the end of the widest range of addresses that has no mapping.
[[nodiscard]] std::pair<std::uint64_t, std::uint64_t> widest_gap(const std::string& directory);

} // namespace prealloc
