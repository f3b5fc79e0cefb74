#include "service/server/stager.hpp"

#include "launch/pool_keeper.hpp"
#include "plan/allocation.hpp"
#include "prealloc/sizes.hpp"
#include "service/server/children.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

namespace service {
namespace {

using namespace std::chrono_literals;

constexpr auto time_between_looks = 20ms;
/// Free pages may be on loan, and go back under the fill.
constexpr int most_dry_fills = 3;

std::string describe_shortage(const plan::PageDemand& demand, const plan::Grant& grant,
                              const StagedGuest& guest, std::uint64_t keep_free) {
    const plan::Shortage shortage = grant.shortage.value_or(plan::Shortage{});
    return fmt::format(
        "{} lacks {} pages of {}{}; free some{}",
        shortage.account.empty() ? prealloc::name_ids("node", demand.binding.nodes)
                                 : shortage.account,
        prealloc::left_after(demand.pages, shortage.free), prealloc::format_size(demand.page_size),
        keep_free == 0 ? "" : ", as keep-free holds back " + prealloc::format_size(keep_free),
        guest.may_grow ? "" : ", or use --grow-pool");
}

} // namespace

Task<> Stager::run() {
    while (true) {
        std::erase_if(attempts_, [](const auto& each) { return !each.first->is_staging(); });
        co_await Until([&] { return may_stage() && stock_.index().has(&StagedGuest::is_staging); });
        current_ = stock_.index().next_to_stage();
        std::string failure;
        try {
            co_await attempt(current_);
        } catch (const std::exception& error) {
            failure = error.what();
        }
        if (failure.empty() || !current_->is_staging()) {
            continue;
        }
        log_(fmt::format("cannot stage memory for '{}': {}", current_->name, failure));
        if (current_->is_kept || current_->replaces_stock) {
            current_->fall_short(failure);
        } else {
            co_await stock_.change(
                [&](StockIndex& index) { index.remove(is(*current_), failure); });
        }
    }
}

Task<> Stager::attempt(StockIndex::Guest guest) {
    const bool has_pages = co_await secure_pages(guest);
    if (!has_pages || !may_stage() || !guest->is_staging()) {
        co_return;
    }
    const Stock::Token moving = stock_.move_pages();
    for (const StockFile& file : guest->files) {
        stock_.open(file).store(*guest, file);
    }
    try {
        co_await filler_.fill(guest->files, nullptr, [&] { return stock_.is_held(); });
    } catch (const prealloc::OutOfPages&) {
        if (++attempts_[guest].dry_fills == most_dry_fills) {
            throw;
        }
    }
    if (std::all_of(guest->files.begin(), guest->files.end(), std::mem_fn(&StockFile::is_ready))) {
        guest->state = StagedGuest::State::ready;
    }
}

Task<bool> Stager::secure_pages(StockIndex::Guest guest) {
    const prealloc::PoolCounts needed = missing_pages(guest->files);
    std::set<prealloc::PoolId> pools;
    for (const auto& [pool, pages] : needed) {
        pools.insert(pool);
    }
    prealloc::PoolLock lock;
    prealloc::Host host;
    std::atomic<bool> is_cancelled = false;
    const Task<> counting = on_worker([&] {
        launch::wait_for_returning_pages();
        lock = prealloc::PoolLock(pools, [&] { return is_cancelled.load(); });
        host = prealloc::read_host();
    });
    co_await Until([&] { return counting.is_done() || !guest->is_staging(); });
    is_cancelled = !counting.is_done();
    co_await counting;
    if (is_cancelled || !may_stage() || needed != missing_pages(guest->files)) {
        co_return false;
    }

    plan::Ledger ledger = read_ledger(host);
    ledger.hold_back(settings_.keep_free);
    const auto demands = plan::exact_demands(needed);
    const plan::Allocation allocation = plan::allocate_pages(
        ledger, host, demands, guest->may_grow ? plan::Growth::allowed : plan::Growth::forbidden);
    const auto lacking = allocation.first_short();
    if ((lacking || !allocation.growth.empty()) && !guest->is_awaited &&
        attempts_[guest].freeing.is_going_on()) {
        lock = prealloc::PoolLock();
        const Trigger next_look = Trigger::after(time_between_looks);
        co_await next_look;
        co_return false;
    }
    if (lacking) {
        throw prealloc::OutOfPages(describe_shortage(demands[*lacking], allocation.grants[*lacking],
                                                     *guest, settings_.keep_free));
    }
    if (!allocation.growth.empty()) {
        co_await grow(guest, allocation.growth, lock);
    }
    co_return true;
}

Task<> Stager::grow(StockIndex::Guest guest, prealloc::PoolCounts growth,
                    prealloc::PoolLock& lock) {
    const auto growing = start_keeper(growth, lock.descriptors());
    while (!growing.is_done()) {
        const Trigger next_look = Trigger::after(time_between_looks);
        co_await Until([&] { return growing.is_done() || next_look.has_fired(); });
        lock.show_progress(launch::pages_in_pools(growth));
    }
    const Lifeline lifeline = stored_lifeline(growing.result());
    for (const StockFile& file : guest->files) {
        stock_.open(file).lifelines.insert(lifeline);
    }
}

prealloc::FillProgress Stager::progress(const StagedGuest& guest) {
    return &guest == current_.get() ? filler_.progress() : prealloc::FillProgress{};
}

} // namespace service
