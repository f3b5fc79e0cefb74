#pragma once

#include "prealloc/descriptor.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <deque>
#include <optional>

namespace service {

inline constexpr std::size_t line_limit = 1 << 20;

/// A Unix stream socket that carries lines, each with at most one descriptor.
/// Every failure, a time-out included, throws `prealloc::Error`.
class Channel {
public:
    /// Without `takes_files`, the kernel drops whatever descriptors the peer sends.
    Channel(prealloc::Descriptor socket, bool takes_files)
        : socket_(std::move(socket)), takes_files_(takes_files) {}

    [[nodiscard]] static Channel connect(const std::string& path, std::chrono::milliseconds limit);

    void send(std::string line, std::chrono::milliseconds limit, int fd = -1);
    /// The next line if it has arrived; reads at most one block, and never waits.
    [[nodiscard]] std::optional<std::string> try_receive();
    [[nodiscard]] std::string receive(std::chrono::milliseconds limit);
    /// The oldest descriptor that has come with a line.
    [[nodiscard]] prealloc::Descriptor take_file();

    [[nodiscard]] bool is_hung_up() const;
    [[nodiscard]] int descriptor() const { return socket_.get(); }

private:
    void read_block();

    prealloc::Descriptor socket_;
    bool takes_files_;
    std::string unread_;
    std::size_t searched_ = 0; ///< this much of it is known to hold no line end
    std::deque<prealloc::Descriptor> files_;
};

[[nodiscard]] sockaddr_un socket_address(const std::string& path);
/// Those of the process that connected or listened. On failure, `errno` says why.
[[nodiscard]] std::optional<ucred> credentials_of_peer(int socket);

} // namespace service
