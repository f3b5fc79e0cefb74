#include "service/server/connection.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace service {
namespace {

constexpr std::chrono::seconds time_to_read{2};

ssize_t send_some(int socket, std::string& text, int fd) {
    iovec data{text.data(), text.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(fd))> control{};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (fd >= 0) {
        message.msg_control = control.data();
        message.msg_controllen = control.size();
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        *header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    }
    return ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

} // namespace

Task<std::optional<Request>> Connection::receive(std::chrono::milliseconds limit) {
    const Trigger late = Trigger::after(limit);
    while (!is_dismissed_) {
        if (const auto line = channel_.try_receive()) {
            co_return decode_request(*line);
        }
        const Trigger spoke = Trigger::readable(channel_.descriptor());
        is_dismissed_ = late.has_fired();
        co_await Until([&] { return spoke.has_fired() || late.has_fired() || is_dismissed_; });
    }
    co_return std::nullopt;
}

Task<> Connection::send(Reply reply, int fd) {
    std::string unsent = encode(reply) + "\n";
    while (!is_dismissed_ && !unsent.empty()) {
        const ssize_t put = send_some(channel_.descriptor(), unsent, fd);
        if (put >= 0) {
            unsent.erase(0, put);
            fd = -1;
        } else if (errno == EAGAIN) {
            const Trigger has_room = Trigger::writable(channel_.descriptor());
            const Trigger late = Trigger::after(time_to_read);
            co_await Until([&] { return has_room.has_fired() || late.has_fired(); });
            is_dismissed_ = !has_room.has_fired();
        } else {
            dismiss();
        }
    }
}

} // namespace service
