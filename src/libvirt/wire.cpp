#include "libvirt/wire.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace libvirt {
namespace {

template <typename Call>
bool transfer_all(void* start, std::size_t size, const Call& call) {
    for (std::size_t done = 0; done < size;) {
        const ssize_t count = call(static_cast<char*>(start) + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return false;
        }
        done += count > 0 ? static_cast<std::size_t>(count) : 0;
    }
    return true;
}

} // namespace

bool send_message(int socket, const Message& message) {
    const auto send = [&](char* at, std::size_t size) {
        return ::send(socket, at, size, MSG_NOSIGNAL);
    };
    auto bytes = Message::to_cbor(message);
    auto size = static_cast<std::uint32_t>(bytes.size());
    return transfer_all(&size, sizeof size, send) && transfer_all(bytes.data(), size, send);
}

std::optional<Message> receive_message(int socket) {
    const auto receive = [&](char* at, std::size_t size) { return ::recv(socket, at, size, 0); };
    std::uint32_t size = 0;
    if (!transfer_all(&size, sizeof size, receive)) {
        return std::nullopt;
    }
    std::vector<std::uint8_t> bytes(size);
    if (!transfer_all(bytes.data(), size, receive)) {
        return std::nullopt;
    }
    return Message::from_cbor(bytes);
}

} // namespace libvirt
