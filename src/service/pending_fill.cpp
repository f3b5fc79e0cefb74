#include "service/pending_fill.hpp"

#include "service/protocol.hpp"

#include <poll.h>

namespace service {

bool PendingFill::follow(prealloc::FillProgress& progress) {
    try {
        if (!deadline_) {
            deadline_.emplace(stall_limit);
            channel_.send(encode(Request{Request::Kind::fill}), silence_limit);
        }
        while (const auto line = channel_.try_receive()) {
            const Reply reply = decode_reply(*line);
            if (reply.kind != Reply::Kind::progress) {
                return false;
            }
            progress = reply.progress;
        }
    } catch (const prealloc::Error&) {
        return false;
    }
    return !deadline_->has_passed(done_bytes(progress));
}

void PendingFill::stop() const {
    ::shutdown(descriptor(), SHUT_WR);
    pollfd hung_up{descriptor(), 0, 0};
    ::poll(&hung_up, 1, static_cast<int>(silence_limit.count()));
}

} // namespace service
