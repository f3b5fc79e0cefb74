#include "warm/channel.hpp"

#include "prealloc/system/error.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include <fmt/core.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

namespace warm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t line_limit = 1 << 20;

/// Bytes for `sendmsg` or `recvmsg`, with room for one descriptor or none.
struct Message : msghdr {
    Message(char* bytes, std::size_t size, bool has_file) : msghdr{}, data{bytes, size} {
        msg_iov = &data;
        msg_iovlen = 1;
        msg_control = has_file ? control.data() : nullptr;
        msg_controllen = has_file ? CMSG_LEN(sizeof(int)) : 0;
    }

    iovec data;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

void await(int socket, short event, Clock::time_point deadline, std::chrono::milliseconds limit) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd watched{socket, event, 0};
    if (left.count() <= 0 || ::poll(&watched, 1, static_cast<int>(left.count())) == 0) {
        throw prealloc::Error(fmt::format("it did not answer within {} ms", limit.count()),
                              ETIMEDOUT);
    }
}

[[noreturn]] void hung_up() {
    throw prealloc::Error("it hung up", ECONNRESET);
}

} // namespace

sockaddr_un socket_address(const std::string& path) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (path.empty() || path.size() >= sizeof(address.sun_path)) {
        throw prealloc::Error("a socket's path must have 1 to 107 bytes; choose another",
                              ENAMETOOLONG);
    }
    path.copy(address.sun_path, path.size());
    return address;
}

Channel Channel::connect(const std::string& path, std::chrono::milliseconds limit) {
    const sockaddr_un address = socket_address(path);
    prealloc::Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{limit.count() / 1000, limit.count() % 1000 * 1000};
    if (!socket ||
        ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) != 0 ||
        ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) !=
            0) {
        const int code = errno;
        throw prealloc::Error(
            code == EAGAIN ? "it takes no more connections" : prealloc::errno_text(code), code);
    }
    return {std::move(socket), true};
}

bool Channel::send_some(std::string& text, int fd) {
    Message message(text.data(), text.size(), fd >= 0);
    if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
        *header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    }
    const ssize_t put = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (put < 0 && errno != EAGAIN) {
        hung_up();
    }
    text.erase(0, std::max<ssize_t>(put, 0));
    return put > 0;
}

void Channel::send(std::string line, std::chrono::milliseconds limit) {
    const auto deadline = Clock::now() + limit;
    for (line += '\n'; !line.empty();) {
        if (!send_some(line)) {
            await(socket_.get(), POLLOUT, deadline, limit);
        }
    }
}

void Channel::read_block() {
    std::array<char, 16384> block{};
    Message message(block.data(), block.size(), takes_files_);
    const ssize_t got = ::recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EAGAIN) {
        return;
    }
    if (got <= 0) {
        hung_up();
    }
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        header != nullptr && header->cmsg_type == SCM_RIGHTS) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
        files_.emplace_back(fd);
    }
    for (const char letter : std::string_view(block.data(), got)) {
        if (letter == '\n') {
            lines_.emplace_back();
        } else {
            lines_.back() += letter;
        }
    }
}

std::optional<std::string> Channel::try_receive() {
    if (lines_.size() == 1) {
        read_block();
    }
    if (lines_.front().size() > line_limit) {
        throw prealloc::Error("its message is over the limit of 1 MiB", EMSGSIZE);
    }
    if (lines_.size() == 1) {
        return std::nullopt;
    }
    std::string line = std::move(lines_.front());
    lines_.pop_front();
    return line;
}

std::string Channel::receive(std::chrono::milliseconds limit) {
    const auto deadline = Clock::now() + limit;
    while (true) {
        if (auto line = try_receive()) {
            return std::move(*line);
        }
        await(socket_.get(), POLLIN, deadline, limit);
    }
}

bool Channel::is_hung_up() const {
    return warm::is_hung_up(socket_.get());
}

prealloc::Descriptor Channel::take_file() {
    if (files_.empty()) {
        throw prealloc::Error(
            "a file that it sent did not arrive; a security policy may forbid it");
    }
    prealloc::Descriptor file = std::move(files_.front());
    files_.pop_front();
    return file;
}

bool is_hung_up(int fd) {
    pollfd watched{fd, 0, 0};
    return ::poll(&watched, 1, 0) > 0;
}

std::optional<ucred> credentials_of_peer(int socket) {
    ucred credentials{};
    socklen_t length = sizeof(credentials);
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) {
        return std::nullopt;
    }
    return credentials;
}

} // namespace warm
