#include "service/surplus.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "service/loop.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace service {
namespace {

using Pools = std::map<std::uint64_t, prealloc::Pool>;

/// Overcommit makes surplus pages too, but leaves the pool's own size as it was.
prealloc::PoolCounts cut_off(const Pools& before, const Pools& now) {
    prealloc::PoolCounts pages;
    for (const auto& [page_size, pool] : now) {
        for (const auto& [node, counts] : pool.nodes) {
            const auto lost = prealloc::left_after(
                before.contains(page_size) ? before.at(page_size).on(node).persistent() : 0,
                counts.persistent());
            pages[{page_size, node}] =
                pool.overcommit == 0 ? counts.surplus : std::min(counts.surplus, lost);
        }
    }
    std::erase_if(pages, [](const auto& each) { return each.second == 0; });
    return pages;
}

bool has_any(const plan::StockSummary& stock, const prealloc::PoolCounts& pools) {
    return std::ranges::any_of(pools, [&](const auto& each) {
        const auto in = [&](const auto& all) {
            return all.contains(each.first) && all.at(each.first) > 0;
        };
        return in(stock.pages) || in(stock.kept);
    });
}

} // namespace

Task<> give_up_surplus(Stock& stock, const Log& log) {
    Pools before;
    while (true) {
        co_await Until([&] { return !stock.index().guests().empty(); });
        prealloc::PoolCounts pages;
        try {
            const Pools now = prealloc::read_pools({});
            pages = cut_off(std::exchange(before, now), now);
        } catch (const prealloc::Error&) { // out of descriptors, for now
        }
        if (has_any(stock.index().summary(), pages)) {
            const std::string why = "the pool was shrunk";
            log(why + ", so stock is given back");
            co_await stock.change([&](StockIndex& index) {
                for (const auto& [pool, count] : pages) {
                    index.give_up(
                        pool, count, [](const StagedGuest& /*any*/) { return true; }, why);
                }
            });
        }
        co_await Until([] { return false; }, after(std::chrono::seconds(2)));
    }
}

} // namespace service
