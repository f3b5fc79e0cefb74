#pragma once

#include "plan/model/notice.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "warm/client.hpp"

#include <functional>

namespace survey {

using Warn = std::function<void(const plan::Notice&)>;

/// One launch's dealings with the service. After a failure the launch does without it, unless it
/// cannot do without the pages.
class ServiceSession {
public:
    explicit ServiceSession(std::string socket) : client(std::move(socket)) {}

    /// Nothing if there is no service, or it has failed.
    [[nodiscard]] std::optional<warm::StockAnswer> count_stock(warm::Count count);
    /// True if it has failed, but is alive.
    [[nodiscard]] bool is_stalled() const;
    /// False once waiting for it is no use.
    [[nodiscard]] bool may_recover(const Warn& warn);
    /// Has the next question go to the service again.
    void pause_and_retry();

    warm::Client client;
    std::optional<prealloc::Error> failure;

private:
    std::optional<prealloc::ProgressDeadline> for_an_answer_;
    std::optional<prealloc::ProgressDeadline> for_its_pages_;
};

} // namespace survey
