#pragma once

#include "launch/outcome.hpp"
#include "launch/page_holders.hpp"
#include "launch/service_client.hpp"

namespace launch {

/// One launch's dealings with the service. After a failure the launch does without it, unless it
/// cannot do without the pages.
class ServiceSession {
public:
    explicit ServiceSession(ServiceClient* client = nullptr) : client_(client) {}

    [[nodiscard]] ServiceClient* client() const { return client_; }
    /// True if the service answered when it was last asked.
    [[nodiscard]] bool is_open() const { return is_open_; }
    [[nodiscard]] const std::optional<prealloc::Error>& failure() const { return failure_; }
    /// True if it has failed, but is alive.
    [[nodiscard]] bool is_stalled() const;

    [[nodiscard]] std::optional<StockAnswer> count_stock(const std::string& guest, Count count);
    /// Nothing if the service fails. Throws `prealloc::OutOfPages` or `CannotGrow`.
    [[nodiscard]] std::optional<Delivery> order(const Order& order, const ProgressSink& progress);
    void let_go();

    /// Pauses, and has the next question go to the service again. False once it is no use.
    bool wait_for_recovery(Observer& observer);

private:
    void fail(const prealloc::Error& error);

    ServiceClient* client_;
    bool is_open_ = false;
    std::optional<prealloc::Error> failure_;
    std::optional<std::chrono::steady_clock::time_point> waiting_since_;
    std::optional<FreeingWatch> freeing_;
};

} // namespace launch
