#pragma once

#include "service/server/stock.hpp"

#include <mutex>

namespace service {

/// Runs one fill at a time for the loop.
class Filler {
public:
    explicit Filler(Stock& stock) : stock_(stock) {}

    /// Fills the files that are not ready, until `should_stop`, and records what they then hold.
    /// `order` chooses the workers; without one, they keep off dedicated CPUs.
    Task<> fill(std::vector<StockFile>& files, const launch::Order* order,
                std::function<bool()> should_stop);
    [[nodiscard]] prealloc::FillProgress progress();

private:
    std::vector<prealloc::PageCounts> run(const std::vector<prealloc::FillJob>& jobs,
                                          const prealloc::Crews& crews);
    void stop();

    Stock& stock_;
    std::mutex mutex_; // guards what follows
    prealloc::Fill* running_ = nullptr;
    bool is_stopped_ = false;
};

} // namespace service
