#pragma once

#include "prealloc/fill.hpp"
#include "prealloc/progress_deadline.hpp"
#include "service/channel.hpp"

namespace service {

/// The service's offer to fill delivered files behind the guest. Nothing here throws, as the caller
/// can always fill instead.
class PendingFill {
public:
    explicit PendingFill(Channel channel) : channel_(std::move(channel)) {}

    /// Readable when there is news.
    [[nodiscard]] int descriptor() const { return channel_.descriptor(); }
    /// Starts the fill, or takes in the news of it. False once it has ended, failed or stalled.
    [[nodiscard]] bool follow(prealloc::FillProgress& progress);
    /// Waits for the service to let go of the files.
    void stop() const;

private:
    Channel channel_;
    std::optional<prealloc::ProgressDeadline> deadline_; ///< once it has started
};

} // namespace service
