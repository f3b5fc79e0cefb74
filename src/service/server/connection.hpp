#pragma once

#include "service/channel.hpp"
#include "service/protocol.hpp"
#include "service/server/loop.hpp"

namespace service {

/// The service's end of a `Channel`. It waits through the loop, so no client can hold up another.
class Connection {
public:
    explicit Connection(prealloc::Descriptor socket) : channel_(std::move(socket), false) {}

    /// Nothing if the client is silent for `limit`, or is dismissed. Throws for a bad request.
    Task<std::optional<Request>> receive(std::chrono::milliseconds limit);
    /// A client that has hung up, or does not read, is dismissed.
    Task<> send(Reply reply, int fd = -1);

    void dismiss() { is_dismissed_ = true; }
    [[nodiscard]] bool is_dismissed() const { return is_dismissed_; }
    [[nodiscard]] bool is_hung_up() const { return is_dismissed_ || channel_.is_hung_up(); }
    [[nodiscard]] int descriptor() const { return channel_.descriptor(); }

private:
    Channel channel_;
    bool is_dismissed_ = false;
};

} // namespace service
