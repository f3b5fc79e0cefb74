#pragma once

#include "service/channel.hpp"
#include "service/protocol.hpp"

namespace service {

/// Talks to the service. Every error names the socket.
class Client : public launch::ServiceClient {
public:
    /// How long the service may take over a simple question, and how long it may fall silent later.
    static constexpr std::chrono::milliseconds first_wait{500};
    static constexpr std::chrono::milliseconds later_wait{2000};
    /// How long it may talk without getting anywhere. Compacting memory shows no progress.
    static constexpr std::chrono::seconds stall_limit{5};
    static constexpr std::chrono::seconds growth_stall_limit{60};

    explicit Client(std::string socket) : socket_(std::move(socket)) {}

    [[nodiscard]] std::optional<launch::StockAnswer> count_stock(const std::string& guest,
                                                                 launch::Count count) override;
    void let_go() override {
        lease_.reset();
        fill_.reset();
    }
    [[nodiscard]] launch::Delivery deliver(const launch::Order& order,
                                           const launch::ProgressSink& progress) override;

    [[nodiscard]] int fill_descriptor() const override { return fill_ ? fill_->descriptor() : -1; }
    void start_fill() override;
    [[nodiscard]] bool follow_fill(prealloc::FillProgress& progress) override;
    void stop_fill() override;

    /// Nothing if there is no socket.
    [[nodiscard]] std::optional<std::vector<StockEntry>> stock();
    /// Returns when the files are full. They replace any stock staged under the same name.
    void stage(const std::string& guest, const std::vector<prealloc::FillJob>& files, bool may_grow,
               const launch::ProgressSink& progress);
    /// Gives back that guest's stock, or all; returns the bytes.
    std::uint64_t drain(const std::string& guest);
    /// The same for a part of it.
    std::uint64_t drain(const std::string& guest, const StockPart& part);

private:
    using Listener = std::function<void(const Reply&, Channel&)>;
    /// Passes each reply to `listener`, and returns the last.
    Reply exchange(const Request& request, const Listener& listener);
    [[nodiscard]] bool is_absent() const;

    std::string socket_;
    std::optional<Channel> fill_; ///< the connection of a delivery that is yet to be filled
    std::chrono::steady_clock::time_point fill_advanced_;

    std::optional<Channel> lease_; ///< the connection on which the service holds its stock for us
};

} // namespace service
