#include "survey/service_session.hpp"

#include "prealloc/claims/returning_pages.hpp"

#include <cerrno>
#include <chrono>
#include <thread>

namespace survey {

std::optional<warm::StockAnswer> ServiceSession::count_stock(warm::Count count) {
    try {
        return failure ? std::nullopt : client.count_stock(count);
    } catch (const prealloc::Error& error) {
        failure = error;
        return std::nullopt;
    }
}

bool ServiceSession::is_stalled() const {
    return failure && (failure->code() == ETIMEDOUT || failure->code() == EAGAIN);
}

bool ServiceSession::may_recover(const Warn& warn) {
    using namespace std::chrono_literals;
    constexpr auto patience = 40s; // a late start is better than a refusal for pages that it holds
    // A dead one's pages are coming free, or systemd is about to start it again.
    const bool is_dead =
        failure && (failure->code() == ECONNRESET || failure->code() == ECONNREFUSED);
    if (is_dead && !for_its_pages_) {
        for_its_pages_.emplace(prealloc::time_to_die);
    } else if (is_stalled() && !for_an_answer_) {
        for_an_answer_.emplace(patience);
        warn(plan::notice(
            "{}; its stock may hold the pages that this guest needs, so waiting up to {} s for it",
            failure->what(), std::uint64_t{patience.count()}));
    }
    return is_dead ? !for_its_pages_->has_passed(prealloc::unreserved_bytes())
                   : is_stalled() && !for_an_answer_->has_passed(0);
}

void ServiceSession::pause_and_retry() {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    failure.reset();
}

} // namespace survey
