#include "prealloc/system/descriptor.hpp"

#include "prealloc/system/error.hpp"

#include <array>
#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace prealloc {

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
    if (this != &other) {
        reset();
        fd_ = other.release();
    }
    return *this;
}

Descriptor Descriptor::open(const std::string& path, int flags, unsigned mode) {
    Descriptor opened(::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode));
    if (!opened) {
        throw_errno("open", path);
    }
    return opened;
}

void Descriptor::reset() noexcept {
    if (fd_ >= 0) {
        ::close(release());
    }
}

std::string descriptor_path(int fd) {
    return "/proc/self/fd/" + std::to_string(fd);
}

std::string read_all(int fd, std::string_view name, std::size_t limit) {
    std::string text;
    std::array<char, 4096> block{};
    while (text.size() <= limit) {
        const ssize_t got = ::read(fd, block.data(), block.size());
        if (got == 0) {
            break;
        }
        if (got > 0) {
            text.append(block.data(), static_cast<std::size_t>(got));
        } else if (errno != EINTR) {
            throw_errno("read", name);
        }
    }
    return text;
}

void write_all(int fd, std::string_view name, std::string_view text) {
    while (!text.empty()) {
        const ssize_t put = ::write(fd, text.data(), text.size());
        if (put >= 0) {
            text.remove_prefix(static_cast<std::size_t>(put));
        } else if (errno != EINTR) {
            throw_errno("write", name);
        }
    }
}

void check_reopening(int fd, int flags) {
    if (!Descriptor(::open(descriptor_path(fd).c_str(), flags | O_CLOEXEC))) {
        throw_errno("open a file through", "/proc/self/fd");
    }
}

Descriptor find_memfd(const std::string& link) {
    const auto device_of = [](const Descriptor& file) {
        struct statx facts {};
        ::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &facts);
        return std::pair(facts.stx_dev_major, facts.stx_dev_minor);
    };
    // All memfds are in one file system, which nobody can mount.
    const auto memfds = device_of(Descriptor(::memfd_create("sample", MFD_CLOEXEC)));
    Descriptor file(::open(link.c_str(), O_PATH | O_CLOEXEC));
    return memfds.second != 0 && device_of(file) == memfds ? std::move(file) : Descriptor();
}

} // namespace prealloc
