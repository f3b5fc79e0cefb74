#pragma once

#include "service/open_file.hpp"

#include <functional>

#include "service/loop.hpp"
namespace service {

/// Without overcommit: stock is never staged from it, and makes way before a launch needs it.
[[nodiscard]] plan::Ledger read_ledger(const prealloc::Host& host,
                                       const plan::StockSummary& stock = {});

/// Keeps the real files in step with the `StockIndex`. There is one rule: the index changes only
/// while no page is on its way between the stock and a pool.
class Stock {
public:
    /// A pause or a move lasts until the last copy of its token is destroyed.
    using Token = std::shared_ptr<const void>;

    explicit Stock(systemd::Stored stored) : files_(restore_stock(std::move(stored), index_)) {}

    /// Halts staging. What has been filled stays.
    [[nodiscard]] Token pause() const { return pauses_; }
    [[nodiscard]] bool is_paused() const { return pauses_.use_count() > 1; }
    /// Marks pages as moving between the stock and a pool.
    [[nodiscard]] Token move_pages() const { return moves_; }
    [[nodiscard]] bool is_settled() const { return moves_.use_count() == 1; }

    /// Outside `change`, only for what leaves the list of files as it is.
    [[nodiscard]] StockIndex& index() { return index_; }
    /// With the pages that staging has added so far.
    [[nodiscard]] std::vector<StockEntry> entries() const;

    /// Halts staging, has `decide` change the index, and does to the files what follows from that.
    /// False if a file that was taken may still be in systemd's store.
    Task<bool> change(std::function<void(StockIndex&)> decide);

    /// Creates the file if it does not exist yet.
    [[nodiscard]] OpenFile& open(const StockFile& file);
    /// Asks the kernel how many pages it has.
    void recount(StockFile& file, const prealloc::PageCounts& seen = {}) const;
    /// For a file that a client has now.
    [[nodiscard]] OpenFile release(const StockFile& file) {
        return std::move(files_.extract(file.id).mapped());
    }

private:
    StockIndex index_;
    std::map<FileId, OpenFile> files_;
    Token pauses_ = std::make_shared<char>();
    Token moves_ = std::make_shared<char>();
};

} // namespace service
