#include "catch.hpp"
#include "scenario.hpp"

#include "plan/memory/allocation.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

#include <rapidcheck.h>

namespace {

using plan::Growth;
using prealloc::PoolCounts;

constexpr prealloc::PoolId pool0{small_page, 0};
constexpr prealloc::PoolId pool1{small_page, 1};

plan::Allocation ask(const Scenario& host, const PoolCounts& pages, Growth growth,
                     const PoolCounts& owed = {}) {
    return plan::allocate_pages(plan::Ledger(host.facts.host, host.stock, {owed}), host.facts.host,
                                plan::exact_demands(pages), growth);
}

} // namespace

TEST_CASE("stock gives up only what the free pages lack") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 0);
    host.stock.pages = {{pool0, 20}, {pool1, 20}};
    CHECK(ask(host, {{pool0, 10}}, Growth::forbidden).from_stock.empty());
    CHECK(ask(host, {{pool0, 25}}, Growth::forbidden).from_stock == PoolCounts{{pool0, 15}});
    CHECK(ask(host, {{pool0, 31}}, Growth::forbidden).grants.at(0).shortage->free == 30);
    host.pool().reserved = 8;
    CHECK(ask(host, {{pool0, 28}}, Growth::forbidden).from_stock ==
          PoolCounts{{pool0, 20}, {pool1, 6}});
}

TEST_CASE("growth goes before kept stock, and is no more than is missing") {
    Scenario host;
    host.node(0, 1, 10);
    host.stock = {{{pool0, 5}}, {{pool0, 100}}, {}};
    const auto grown = ask(host, {{pool0, 40}}, Growth::allowed);
    CHECK(grown.growth == PoolCounts{{pool0, 25}});
    CHECK(grown.from_stock == PoolCounts{{pool0, 5}});
    host.facts.host.nodes[0].spare_bytes = 0;
    const auto evicting = ask(host, {{pool0, 40}}, Growth::allowed);
    CHECK(evicting.growth.empty());
    CHECK(evicting.from_stock == PoolCounts{{pool0, 30}});
}

TEST_CASE("unbound memory uses the pages that the pools hold, or else grows the fullest") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 30);
    host.settings.grow_pool = true;
    CHECK(host.plan(cell("a", 40)).growth.empty());
    CHECK(host.plan(cell("a", 50)).growth == PoolCounts{{pool1, 20}});
    host.settings.auto_nodes = true;
    host.facts.host.nodes[0].spare_bytes = 100 * prealloc::GiB;
    host.facts.host.nodes[1].spare_bytes = prealloc::GiB;
    CHECK(host.plan(cell("a", 50)).growth == PoolCounts{{pool1, 20}});
}

TEST_CASE("owed pages are taken on their own node, as far as the kernel has reserved any") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 10);
    CHECK_FALSE(ask(host, {{pool0, 10}}, Growth::forbidden, {{pool0, 8}}).first_short());
    host.pool().reserved = 8;
    CHECK(ask(host, {{pool0, 3}}, Growth::forbidden, {{pool0, 8}}).first_short());
    CHECK_FALSE(
        ask(host, {{pool0, 2}, {pool1, 10}}, Growth::forbidden, {{pool0, 8}}).first_short());
}

TEST_CASE("a page that a fill takes while the pool is being read is not counted as free") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 10);
    host.pool().reserved = 7;
    host.pool().just_taken = 3;
    CHECK(ask(host, {{pool0, 1}}, Growth::forbidden, {{pool0, 10}}).first_short());
}

TEST_CASE("growth and stock make up for pages that a neighbour may just have taken") {
    Scenario host;
    host.node(0, 1, 10);
    host.pool().reserved = 4;
    host.pool().just_taken = 3;
    CHECK(ask(host, {{pool0, 3}}, Growth::allowed).growth.empty());
    CHECK(ask(host, {{pool0, 5}}, Growth::allowed).growth == PoolCounts{{pool0, 2}});
    CHECK(ask(host, {{pool0, 20}}, Growth::allowed).growth == PoolCounts{{pool0, 17}});
    host.stock.pages = {{pool0, 30}};
    CHECK(ask(host, {{pool0, 20}}, Growth::forbidden).from_stock == PoolCounts{{pool0, 17}});
}

TEST_CASE("pages in doubt refuse no guest, and grow the pool by no more than the guest has") {
    Scenario host;
    host.node(0, 1, 10);
    host.pool().reserved = 4;
    host.pool().just_taken = 100;
    CHECK(ask(host, {{pool0, 20}}, Growth::allowed).growth == PoolCounts{{pool0, 20}});
    CHECK_FALSE(ask(host, {{pool0, 6}}, Growth::forbidden).first_short());
    host.facts.host.nodes[0].spare_bytes = 0;
    CHECK_FALSE(ask(host, {{pool0, 6}}, Growth::allowed).first_short());
}

TEST_CASE("no allocation gives out a page that is not there, or refuses pages that are") {
    CHECK(rc::check([] {
        const auto some = [] { return *rc::gen::inRange<std::uint64_t>(0, 30); };
        Scenario host;
        host.node(0, 1, some()).node(1, 1, some());
        host.pool().reserved = std::min(some(), host.pool().free());
        host.stock = {{{pool0, some()}, {pool1, some()}}, {{pool0, some()}, {pool1, some()}}, {}};
        const PoolCounts wanted{{pool0, 2 * some()}, {pool1, 2 * some()}};
        auto allocation = ask(host, wanted, Growth::forbidden);

        bool fits = true;
        std::uint64_t all = 0;
        std::uint64_t freed = host.pool().free();
        for (const auto& [pool, pages] : wanted) {
            const auto free = host.pool().on(pool.node).free;
            const auto stock = host.stock.pages[pool] + host.stock.kept[pool];
            fits = fits && pages <= free + stock;
            all += free + stock;
            freed += allocation.from_stock[pool];
            RC_ASSERT(allocation.from_stock[pool] <= stock);
            RC_ASSERT(allocation.first_short() || pages <= free + allocation.from_stock[pool]);
        }
        const auto with_reserved = wanted.at(pool0) + wanted.at(pool1) + host.pool().reserved;
        RC_ASSERT(!allocation.first_short() == (fits && with_reserved <= all));
        RC_ASSERT(allocation.first_short() || with_reserved <= freed);
    }));
}
