#include "config/file_text.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

namespace config {
namespace {

using Clock = std::chrono::steady_clock;

/// False if there was neither data nor an end by `deadline`. A FIFO that no writer has opened yet
/// has neither, though `read` takes it for empty.
bool is_ready_by(int fd, Clock::time_point deadline) {
    pollfd request{fd, POLLIN, 0};
    int ready = 0;
    do {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        ready = ::poll(&request, 1, std::max(static_cast<int>(left.count()), 0));
    } while (ready < 0 && errno == EINTR);
    return ready != 0;
}

} // namespace

std::string file_text(const std::string& path, Patience patience) {
    const auto failure = [&](const std::string& reason) {
        return prealloc::Error("cannot read " + path + ": " + reason);
    };
    const auto file = prealloc::Descriptor::open(path, O_RDONLY | O_NONBLOCK);
    const auto start = Clock::now();
    std::string text;
    std::array<char, 4096> block{};
    for (auto wait = patience.for_a_writer; text.size() <= prealloc::MiB; wait = patience.in_all) {
        const bool is_ready = is_ready_by(file.get(), start + wait);
        const ssize_t got = ::read(file.get(), block.data(), block.size());
        if (got > 0) {
            text.append(block.data(), static_cast<std::size_t>(got));
        } else if (got == 0) {
            if (!is_ready_by(file.get(), start)) {
                throw failure("it is a FIFO that no process writes to; start the writer first, or "
                              "use a regular file");
            }
            return text;
        } else if (errno != EAGAIN && errno != EINTR) {
            prealloc::throw_errno("read", path);
        } else if (!is_ready && wait == patience.in_all) {
            throw failure(fmt::format("its writer has not finished after {} s; use a regular file",
                                      wait.count()));
        }
    }
    throw failure("it is over the limit of 1 MiB");
}

} // namespace config
