#pragma once

#include "prealloc/host.hpp"

namespace prealloc {

/// What lies at a path that is meant to hold guest memory.
struct PathFacts {
    enum class Kind { unusable, directory, file, new_file };

    Kind kind = Kind::unusable;
    std::string why_unusable;
    std::uint64_t page_size = 0; ///< 0 unless on hugetlbfs
    std::uint64_t file_size = 0;
    std::uint64_t present_pages = 0;

    std::string mount_point;
    std::optional<std::uint64_t> quota_pages; ///< the mount's size=
    std::uint64_t quota_free_pages = 0;
    std::uint64_t set_aside_pages = 0; ///< at most this much of its min_size= is still unused

    bool is_device = false;
    bool is_on_tmpfs = false;
    std::optional<std::uint64_t> tmpfs_bytes; ///< the mount's size=, on a tmpfs that has one
    std::uint64_t tmpfs_free_bytes = 0;
    std::uint64_t tmpfs_device = 0;
    bool has_huge_option = false;    ///< a fault gives huge pages, in an aligned mapping
    std::uint64_t present_bytes = 0; ///< of a file on a tmpfs
};

/// Under another root, that root's mount table is asked first, and /dev/hugepages is assumed.
[[nodiscard]] PathFacts examine_path(const Sysroot& root, const Host& host,
                                     const std::string& path);

/// At most this much of the first `size` bytes of a file is still to be allocated.
[[nodiscard]] std::uint64_t missing_bytes(std::uint64_t size, std::uint64_t file_size,
                                          std::uint64_t present_bytes);

} // namespace prealloc
