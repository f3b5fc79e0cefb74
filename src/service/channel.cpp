#include "service/channel.hpp"

#include "prealloc/error.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace service {
namespace {

using Clock = std::chrono::steady_clock;

struct Control {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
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

void Channel::send(std::string line, std::chrono::milliseconds limit, int fd) {
    const auto deadline = Clock::now() + limit;
    line += '\n';
    for (std::size_t sent = 0; sent < line.size();) {
        iovec data{line.data() + sent, line.size() - sent};
        Control control;
        msghdr message{};
        message.msg_iov = &data;
        message.msg_iovlen = 1;
        if (fd >= 0 && sent == 0) {
            message.msg_control = control.bytes.data();
            message.msg_controllen = control.bytes.size();
            cmsghdr* header = CMSG_FIRSTHDR(&message);
            *header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
            std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
        }
        const ssize_t put = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (put >= 0) {
            sent += static_cast<std::size_t>(put);
        } else if (errno == EAGAIN || errno == EINTR) {
            await(socket_.get(), POLLOUT, deadline, limit);
        } else {
            hung_up();
        }
    }
}

void Channel::read_block() {
    std::array<char, 16384> block{};
    iovec data{block.data(), block.size()};
    Control control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (takes_files_) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    const ssize_t got = ::recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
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
    unread_.append(block.data(), static_cast<std::size_t>(got));
}

std::optional<std::string> Channel::try_receive() {
    auto end = unread_.find('\n', searched_);
    if (end == std::string::npos) {
        searched_ = unread_.size();
        read_block();
        end = unread_.find('\n', searched_);
    }
    if (std::min(end, unread_.size()) > line_limit) {
        throw prealloc::Error("its message is over the limit of 1 MiB", EMSGSIZE);
    }
    if (end == std::string::npos) {
        return std::nullopt;
    }
    std::string line = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    searched_ = 0;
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
    pollfd watched{socket_.get(), 0, 0};
    return ::poll(&watched, 1, 0) > 0;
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

std::optional<ucred> credentials_of_peer(int socket) {
    ucred credentials{};
    socklen_t length = sizeof(credentials);
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) {
        return std::nullopt;
    }
    return credentials;
}

} // namespace service
