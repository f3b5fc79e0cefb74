#include "launch/service_session.hpp"

#include "launch/backing.hpp"

#include <fcntl.h>

#include <cerrno>
#include <thread>

namespace launch {

bool ServiceSession::is_stalled() const {
    return failure_ && (failure_->code() == ETIMEDOUT || failure_->code() == EAGAIN);
}

void ServiceSession::fail(const prealloc::Error& error) {
    failure_ = error;
    is_open_ = false;
}

std::optional<StockAnswer> ServiceSession::count_stock(const std::string& guest, Count count) {
    std::optional<StockAnswer> answer;
    try {
        answer =
            client_ != nullptr && !failure_ ? client_->count_stock(guest, count) : std::nullopt;
    } catch (const prealloc::Error& error) {
        fail(error);
    }
    is_open_ = answer.has_value();
    return answer;
}

std::optional<Delivery> ServiceSession::order(const Order& order, const ProgressSink& progress) {
    try {
        Delivery delivery = client_->deliver(order, progress);
        for (const auto& file : delivery.files) {
            check_reopening(file.get(), O_RDWR);
        }
        return delivery;
    } catch (const CannotGrow&) {
        throw;
    } catch (const prealloc::OutOfPages&) {
        throw;
    } catch (const prealloc::Error& error) {
        fail(error);
        return std::nullopt;
    }
}

void ServiceSession::let_go() {
    if (client_ != nullptr) {
        client_->let_go();
    }
}

bool ServiceSession::wait_for_recovery(Observer& observer) {
    using namespace std::chrono_literals;
    constexpr auto patience = 40s;
    const auto now = std::chrono::steady_clock::now();
    if (is_stalled()) {
        if (!waiting_since_) {
            waiting_since_ = now;
            observer.waiting({plan::Kind::waiting_for_service,
                              {failure_->what(), std::uint64_t{patience.count()}}});
        }
        if (now - *waiting_since_ > patience) {
            return false;
        }
    } else if (failure_ && (failure_->code() == ECONNRESET || failure_->code() == ECONNREFUSED)) {
        // A dead one's pages are coming free, or systemd is about to start it again.
        if (!freeing_) {
            freeing_.emplace(2s);
        }
        if (!freeing_->is_going_on()) {
            return false;
        }
    } else {
        return false;
    }
    std::this_thread::sleep_for(50ms);
    failure_.reset();
    return true;
}

} // namespace launch
