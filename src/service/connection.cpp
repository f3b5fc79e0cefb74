#include "service/connection.hpp"

#include "prealloc/system/error.hpp"

#include <chrono>
#include <functional>

namespace service {

Task<Request> Connection::receive(std::chrono::milliseconds limit) {
    try {
        for (const Deadline deadline = after(limit); !is_dismissed;) {
            if (const auto line = channel.try_receive()) {
                has_asked = true;
                co_return decode_request(*line);
            }
            is_dismissed = Deadline::clock::now() >= deadline;
            co_await Until([&] { return is_dismissed; }, deadline, channel.descriptor());
        }
    } catch (const prealloc::Error& error) {
        throw prealloc::Error(std::string("it refuses the request: ") + error.what());
    }
    throw prealloc::Error("the client has been dismissed");
}

Task<> Connection::send(Reply reply, int fd) {
    try {
        for (std::string unsent = encode(reply) + "\n"; !is_dismissed && !unsent.empty();) {
            if (channel.send_some(unsent, fd)) {
                fd = -1;
            } else {
                const bool has_room = co_await Until([] { return false; }, after(silence_limit),
                                                     channel.descriptor(), EPOLLOUT);
                is_dismissed = !has_room;
            }
        }
    } catch (const prealloc::Error&) {
        is_dismissed = true;
    }
}

Task<> Connection::report_until(Condition is_done,
                                std::function<prealloc::FillProgress()> progress) {
    while (!is_done()) {
        co_await Until(is_done, after(std::chrono::milliseconds(100)));
        if (!is_done()) {
            const Reply report{.kind = Reply::Kind::progress,
                               .progress = progress ? progress() : prealloc::FillProgress()};
            co_await send(report);
        }
    }
}

} // namespace service
