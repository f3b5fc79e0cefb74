#pragma once

#include "service/peer.hpp"
#include "service/systemd.hpp"

namespace service {

/// The service's socket.
///
/// A launcher takes an absent socket to mean that there is no stock. So one in systemd's runtime
/// directory stays, and takes connections, across a restart; systemd removes it after a stop.
class Listener {
public:
    /// Takes over the socket in `stored`, or replaces that of a service that has died.
    Listener(std::string path, systemd::Stored& stored);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

    void open_to(const Groups& groups) const;
    void remove() const;
    [[nodiscard]] int descriptor() const { return socket_.get(); }

private:
    std::string path_;
    prealloc::Descriptor socket_;
    bool is_systemds_ = false;
};

} // namespace service
