#include "companion/handshake.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

namespace companion {
namespace {

constexpr std::string_view attached = "attached";

std::string receive(int socket) {
    std::array<char, 1024> message{};
    const ssize_t got = ::recv(socket, message.data(), message.size(), 0);
    return {message.data(), static_cast<std::size_t>(std::max<ssize_t>(got, 0))};
}

void send(int socket, std::string_view message) {
    ::send(socket, message.data(), message.size(), MSG_NOSIGNAL);
}

} // namespace

Handshake::Handshake() : launcher_(::getpid()) {
    std::tie(launchers_end_, companions_end_) = prealloc::make_socket_pair();
}

std::optional<Hold> Handshake::attach(bool daemonizes, bool fails_closed) const {
    send(companions_end(), std::to_string(::getpid()));
    if (receive(companions_end()).empty()) {
        return std::nullopt;
    }
    try {
        Hold hold(launcher_, daemonizes, fails_closed);
        send(companions_end(), attached);
        return hold;
    } catch (const prealloc::Error& error) {
        send(companions_end(), error.what());
        return std::nullopt;
    }
}

bool Handshake::is_dismissed() const {
    char word = 0;
    return ::recv(companions_end(), &word, 1, MSG_DONTWAIT) == 1;
}

prealloc::Descriptor Handshake::submit() {
    companions_end_.reset();
    const int socket = launchers_end_.get();
    ::prctl(PR_SET_PTRACER, prealloc::parse_number(receive(socket)).value_or(0)); // for Yama
    send(socket, "go");
    if (const std::string answer = receive(socket); answer != attached) {
        throw prealloc::Error("QEMU cannot be traced: " +
                              (answer.empty() ? "the companion was killed" : answer));
    }
    return std::move(launchers_end_);
}

void dismiss_tracer(int socket) {
    send(socket, "x");
    static_cast<void>(receive(socket));
}

} // namespace companion
