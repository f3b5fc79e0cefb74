#include "service/stager.hpp"

#include "plan/memory/allocation.hpp"
#include "prealloc/claims/returning_pages.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/sizes.hpp"
#include "service/keeper.hpp"
#include "service/loop.hpp"

#include <algorithm>
#include <atomic>

#include <fmt/core.h>
#include <fmt/format.h>

namespace service {
namespace {

constexpr std::chrono::milliseconds time_between_looks{20};
/// Some free pages may be another guest's growth, which leaves the pool when that guest ends.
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
    auto filling = filler_.fill(guest->files, nullptr);
    co_await Until([&] { return filling.is_done() || stock_.is_paused(); });
    filler_.stop();
    try {
        co_await filling;
    } catch (const prealloc::OutOfPages&) {
        if (++attempts_[guest].dry_fills == most_dry_fills) {
            throw;
        }
    }
    if (std::ranges::all_of(guest->files, &StockFile::is_ready)) {
        guest->state = StagedGuest::State::ready;
    }
}

Task<bool> Stager::secure_pages(StockIndex::Guest guest) {
    const prealloc::PoolCounts needed = missing_pages(guest->files);
    prealloc::PoolLock lock;
    std::atomic<bool> is_cancelled = false;
    auto counting = on_worker([&] {
        prealloc::wait_for_returning_pages();
        lock = prealloc::PoolLock(prealloc::pools_in(needed), [&] { return is_cancelled.load(); });
        return prealloc::read_host();
    });
    co_await Until([&] { return counting.is_done() || !guest->is_staging(); });
    is_cancelled = !counting.is_done();
    const prealloc::Host host = co_await counting;
    if (is_cancelled || !may_stage() || needed != missing_pages(guest->files)) {
        co_return false;
    }

    plan::Ledger ledger = read_ledger(host);
    ledger.leave_out(settings_.keep_free);
    const auto demands = plan::exact_demands(needed);
    const plan::Allocation allocation = plan::allocate_pages(
        ledger, host, demands, guest->may_grow ? plan::Growth::allowed : plan::Growth::forbidden);
    const auto lacking = allocation.first_short();
    if ((lacking || !allocation.growth.empty()) && !guest->is_awaited &&
        !attempts_[guest].freeing.has_passed(prealloc::unreserved_bytes())) {
        lock = prealloc::PoolLock();
        co_await Until([] { return false; }, after(time_between_looks));
        co_return false;
    }
    if (lacking) {
        throw prealloc::OutOfPages(describe_shortage(demands[*lacking], allocation.grants[*lacking],
                                                     *guest, settings_.keep_free));
    }
    if (!allocation.growth.empty()) {
        prealloc::Pipe wanted = prealloc::make_pipe();
        auto growing = grow_pools(allocation.growth, lock, {wanted.read_end.get()});
        co_await Until([&] { return growing.is_done() || !guest->is_staging(); });
        if (!growing.is_done()) {
            wanted.write_end.reset();
            co_await growing.ended();
            co_return false;
        }
        const Lifeline lifeline = stored_lifeline(growing.get());
        for (const StockFile& file : guest->files) {
            stock_.open(file).lifelines.insert(lifeline);
        }
    }
    co_return true;
}

} // namespace service
