#pragma once

#include "plan/model/ledger.hpp"
#include "service/stock_file.hpp"
#include "service/words.hpp"

#include <functional>
#include <list>

namespace service {

/// The files that are staged together for one guest, and what has become of them.
struct StagedGuest {
    enum class State { staging, ready, short_of_pages, taken };

    std::string name;     ///< empty for whichever guest comes
    bool is_kept = false; ///< spared by other launches, and staged again once there is room
    bool may_grow = false;
    bool is_awaited = false; ///< by a `warm` command, so it is staged first
    bool replaces_stock = false;
    std::vector<StockFile> files = {};
    State state = State::staging;
    std::string failure = {};

    [[nodiscard]] bool is_staging() const { return state == State::staging; }
    [[nodiscard]] bool is_for(const std::string& guest) const {
        return !guest.empty() && guest == name;
    }
    [[nodiscard]] StockEntry entry_for(const StockFile& file) const;
    void fall_short(const std::string& why) {
        state = State::short_of_pages;
        failure = why;
    }
};

/// A filter for that one alone.
[[nodiscard]] inline auto is(const StagedGuest& guest) {
    return [&guest](const StagedGuest& other) { return &other == &guest; };
}

/// All stock, and the rules for who gets what. It owns no descriptor and makes no system call:
/// `take_changes` says what must be done to the real files.
class StockIndex {
public:
    using Guest = std::shared_ptr<StagedGuest>;
    using Filter = std::function<bool(const StagedGuest&)>;

    [[nodiscard]] const std::list<Guest>& guests() const { return guests_; }
    [[nodiscard]] std::vector<StockEntry> entries() const;
    [[nodiscard]] plan::StockSummary summary() const;
    [[nodiscard]] bool has(const Filter& matches) const;

    /// Queues `files` for staging, in place of that name's stock, which it reuses. Throws if that
    /// would pass `cap`, which is in bytes, or 0 for none.
    Guest add(StagedGuest guest, const std::vector<prealloc::FillJob>& files, std::uint64_t cap);
    /// Lists a file that an earlier run of the service has left.
    void adopt(StagedGuest guest, StockFile file);
    /// The guest to stage now, which then goes to the back; null if none is queued.
    [[nodiscard]] Guest next_to_stage();
    /// Queues the kept guests that did not fit.
    void retry_waiting();

    /// Takes out a file for each of `wanted`: the best fit, reshaped, or else an empty one.
    [[nodiscard]] std::vector<StockFile> take(const std::string& guest,
                                              const std::vector<prealloc::FillJob>& wanted);
    /// Frees up to `pages` of a pool from the stock that `matches`, kept stock last. Returns how
    /// many. `why` is told to whoever waits for that stock.
    std::uint64_t give_up(prealloc::PoolId pool, std::uint64_t pages, const Filter& matches,
                          const std::string& why);
    /// The same for a `part` of any pools, rounded up to whole pages. Returns the bytes.
    std::uint64_t give_up(const StockPart& part, const Filter& matches, const std::string& why);
    /// Frees all the stock that `matches`, and returns the bytes.
    std::uint64_t remove(const Filter& matches, const std::string& why);
    /// Frees files that were taken, but have not gone to a client.
    void close(std::vector<StockFile>& files);

    /// One or more for each file that has been changed, taken or closed since the last call.
    [[nodiscard]] std::vector<FileChange> take_changes();

private:
    /// Spare stock before kept stock.
    [[nodiscard]] std::vector<Guest> in_order_of_yielding(const Filter& matches) const;
    std::uint64_t take_from(StagedGuest& guest, prealloc::PoolId pool, std::uint64_t pages,
                            const std::string& why);
    void check_cap(const std::string& guest, const std::vector<prealloc::FillJob>& files,
                   std::uint64_t cap) const;
    StockFile pick(const std::string& guest, const prealloc::FillJob& wanted, bool own_only);

    std::list<Guest> guests_;
    std::vector<FileChange> changes_;
    FileId last_id_ = 0;
};

} // namespace service
