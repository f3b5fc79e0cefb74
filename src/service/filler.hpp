#pragma once

#include "service/stock.hpp"

namespace service {

/// Runs one fill at a time for the loop.
class Filler {
public:
    explicit Filler(Stock& stock) : stock_(stock) {}

    /// Fills the files that are not ready, until `stop`, and records which pages they then have.
    /// `order` chooses the workers; without one, they avoid dedicated CPUs.
    Task<> fill(std::vector<StockFile>& files, const Order* order);
    void stop() { is_stopped_ = true; }
    [[nodiscard]] prealloc::FillProgress progress() const {
        return running_ ? running_->progress() : prealloc::FillProgress{};
    }

private:
    Stock& stock_;
    std::unique_ptr<prealloc::Fill> running_;
    bool is_stopped_ = false;
};

} // namespace service
