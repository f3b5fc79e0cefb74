#pragma once

#include "service/loop.hpp"
#include "service/peer.hpp"
#include "service/words.hpp"

namespace service {

/// The service's end of a `Channel`. It waits through the loop, so no client can delay another.
struct Connection {
    Channel channel;
    Peer peer;
    bool has_asked = false;
    bool is_dismissed = false; ///< nothing more is read or sent

    /// Throws for a bad request, or if the client is silent for `limit`.
    Task<Request> receive(std::chrono::milliseconds limit);
    /// A client that has hung up, or does not read, is dismissed.
    Task<> send(Reply reply, int fd = -1);
    /// Tells the client ten times a second that the work is going on, until it `is_done`.
    Task<> report_until(Condition is_done,
                        std::function<prealloc::FillProgress()> progress = nullptr);

    template <typename Value>
    Task<Value> report_on(Task<Value> work,
                          std::function<prealloc::FillProgress()> progress = nullptr) {
        co_await report_until([&] { return work.is_done(); }, progress);
        co_return work.get();
    }
};

/// How long a client may keep the service waiting for its next word, after a lease.
inline constexpr std::chrono::seconds silence_on_a_lease{30};

} // namespace service
