#pragma once

#include "prealloc/system/descriptor.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <deque>
#include <optional>

namespace warm {

/// A Unix stream socket that carries lines, each with at most one descriptor.
/// Every failure, a time-out included, throws `prealloc::Error`.
class Channel {
public:
    /// Without `takes_files`, the kernel drops whatever descriptors the peer sends.
    Channel(prealloc::Descriptor socket, bool takes_files)
        : socket_(std::move(socket)), takes_files_(takes_files) {}

    [[nodiscard]] static Channel connect(const std::string& path, std::chrono::milliseconds limit);

    /// Removes from `text` what the socket takes at once. False if that is nothing.
    bool send_some(std::string& text, int fd = -1);
    void send(std::string line, std::chrono::milliseconds limit);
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
    std::deque<std::string> lines_{""}; ///< the last has not ended yet
    std::deque<prealloc::Descriptor> files_;
};

[[nodiscard]] sockaddr_un socket_address(const std::string& path);
/// Whether the other end of a socket or a pipe is closed.
[[nodiscard]] bool is_hung_up(int fd);
/// Those of the process that connected or listened. On failure, `errno` says why.
[[nodiscard]] std::optional<ucred> credentials_of_peer(int socket);

} // namespace warm
