#pragma once

#include "prealloc/system/descriptor.hpp"

#include <cstdint>

namespace prealloc {

/// An empty, unnamed file of `size` bytes in a hugetlbfs `directory`.
[[nodiscard]] Descriptor create_unnamed_file(const std::string& directory, std::uint64_t size);

/// An empty hugetlb memfd of `size` bytes, which can be sealed.
[[nodiscard]] Descriptor create_huge_memfd(std::uint64_t page_size, std::uint64_t size);

/// The size of a hugetlb file's pages, or 0 if the kernel does not tell.
[[nodiscard]] std::uint64_t page_size_of(int fd);

/// A file's length, and the bytes of it that are no holes. 0 if the kernel does not tell.
[[nodiscard]] std::uint64_t file_size(int fd);
[[nodiscard]] std::uint64_t present_bytes(int fd);

void resize_file(int fd, std::uint64_t size);

} // namespace prealloc
