#include "prealloc/huge_file.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <bit>

namespace prealloc {

Descriptor create_unnamed_file(const std::string& directory, std::uint64_t size) {
    Descriptor file(::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (!file) {
        throw_errno("create a file in", directory);
    }
    resize_file(file.get(), size);
    return file;
}

Descriptor create_huge_memfd(std::uint64_t page_size, std::uint64_t size) {
    const auto size_flag = static_cast<unsigned>(std::countr_zero(page_size)) << MAP_HUGE_SHIFT;
    Descriptor file(
        ::memfd_create("qemu-prealloc", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB | size_flag));
    if (!file) {
        throw_errno("create a memfd with pages of", format_size(page_size));
    }
    resize_file(file.get(), size);
    return file;
}

std::uint64_t page_size_of(int fd) {
    // This comes first because SELinux wants a further permission for fstatfs.
    if (struct stat status{}; ::fstat(fd, &status) == 0 && status.st_blksize >= ::getpagesize()) {
        return static_cast<std::uint64_t>(status.st_blksize);
    }
    // The kernel's st_blksize has 32 bits, which pages of 16 GiB overflow.
    struct statfs system {};
    return ::fstatfs(fd, &system) == 0 ? static_cast<std::uint64_t>(system.f_bsize) : 0;
}

std::uint64_t file_size(int fd) {
    struct stat status {};
    return ::fstat(fd, &status) == 0 ? status.st_size : 0;
}

std::uint64_t present_bytes(int fd) {
    struct stat status {};
    return ::fstat(fd, &status) == 0 ? status.st_blocks * S_BLKSIZE : 0;
}

void resize_file(int fd, std::uint64_t size) {
    if (::ftruncate(fd, static_cast<off_t>(size)) != 0) {
        throw_errno("size a hugetlb file to", format_size(size));
    }
}

} // namespace prealloc
