#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace prealloc {

/// Owns a file descriptor.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int fd) noexcept : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
    Descriptor& operator=(Descriptor&& other) noexcept;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { reset(); }

    /// Opens `path` with O_CLOEXEC added, or throws.
    static Descriptor open(const std::string& path, int flags, unsigned mode = 0);

    [[nodiscard]] int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }
    int release() noexcept { return std::exchange(fd_, -1); }
    void reset() noexcept;

private:
    int fd_ = -1;
};

/// The path through which a process opens its descriptor `fd` afresh.
[[nodiscard]] std::string descriptor_path(int fd);

/// Throws unless the file can be opened afresh through /proc, as a program that inherits it will.
void check_reopening(int fd, int flags);

/// An O_PATH descriptor of what one of /proc's links to open files leads to, if that is a memfd;
/// else empty. No file system that a stranger may serve is asked anything.
[[nodiscard]] Descriptor find_memfd(const std::string& link);

/// Reads to the end, or until more than `limit` bytes are in hand. `name` is for errors.
[[nodiscard]] std::string read_all(int fd, std::string_view name, std::size_t limit);

void write_all(int fd, std::string_view name, std::string_view text);

} // namespace prealloc
