#pragma once

#include "config/service_options.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "service/filler.hpp"
#include "service/loop.hpp"

#include <chrono>

namespace service {

/// Fills the stock that is queued, one guest at a time, whenever no launch has a lease on it. It
/// takes the pools' lock to count and to grow, but not to fill: a launch must never wait for
/// staging, so it halts the staging and takes what is done.
class Stager {
public:
    Stager(const config::ServiceSettings& settings, Stock& stock, const Log& log)
        : settings_(settings), stock_(stock), log_(log), filler_(stock) {}

    Task<> run();
    [[nodiscard]] prealloc::FillProgress progress(const StagedGuest& guest) const {
        return &guest == current_.get() ? filler_.progress() : prealloc::FillProgress{};
    }

private:
    /// How the staging of one guest has gone so far.
    struct Attempts {
        /// A guest's pages come free only when its helpers have ended too, a moment after it.
        prealloc::ProgressDeadline freeing{std::chrono::seconds(1)};
        int dry_fills = 0;
    };

    Task<> attempt(StockIndex::Guest guest);
    /// True if the pages are there, and the fill may begin.
    Task<bool> secure_pages(StockIndex::Guest guest);
    [[nodiscard]] bool may_stage() const { return !stock_.is_paused() && stock_.is_settled(); }

    const config::ServiceSettings& settings_;
    Stock& stock_;
    const Log& log_;
    Filler filler_;
    StockIndex::Guest current_;
    std::map<StockIndex::Guest, Attempts> attempts_;
};

} // namespace service
