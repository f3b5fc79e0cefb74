#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/system/error.hpp"
#include "service/peer.hpp"
#include "service/stock.hpp"

namespace {

using service::StagedGuest;
using service::StockIndex;
using Listing = std::vector<std::string>;

/// A file with these nodes' pages, one node after the other.
prealloc::FillJob job_on(const PageCounts& pages) {
    prealloc::FillJob job{-1, 0, small_page, {}, {}};
    for (const auto& [node, count] : pages) {
        job.extents.push_back({node, job.size / small_page, count});
        job.size += count * small_page;
    }
    return job;
}

StockIndex::Guest stock_up(StockIndex& index, StagedGuest guest, const PageCounts& pages) {
    auto staged = index.add(std::move(guest), {job_on(pages)}, 0);
    staged->files[0].record(pages, prealloc::total_pages(pages));
    staged->state = StagedGuest::State::ready;
    static_cast<void>(index.take_changes());
    return staged;
}

Listing listing(StockIndex& index) {
    static_cast<void>(index.take_changes());
    Listing lines;
    for (const auto& entry : index.entries()) {
        lines.push_back(entry.guest + " " + entry.state + " " +
                        std::to_string(prealloc::total_pages(entry.pages)));
    }
    return lines;
}

bool anyones(const StagedGuest& /*guest*/) {
    return true;
}

} // namespace

TEST_CASE("a launch takes its own stock first, and then the best fit") {
    StockIndex index;
    const auto large = stock_up(index, {}, {{0, 64}})->files[0].id;
    const auto exact = stock_up(index, {}, {{0, 8}})->files[0].id;
    const auto own = stock_up(index, {"g"}, {{0, 2}})->files[0].id;
    for (const auto id : {own, exact, large}) {
        const auto file = index.take("g", {job_on({{0, 8}})}).at(0);
        CHECK(file.id == id);
        CHECK(file.is_ready == (id == exact));
        CHECK(index.take_changes().at(0).frees_pages() == (id != exact));
    }
    CHECK(index.guests().empty());
}

TEST_CASE("the largest backend chooses its stock first") {
    StockIndex index;
    stock_up(index, {}, {{0, 64}});
    const auto files = index.take("", {job_on({{0, 2}}), job_on({{0, 64}})});
    CHECK(files.at(0).present_bytes() == 0);
    CHECK(files.at(1).is_ready);
}

TEST_CASE("kept stock, larger named stock and stock on another node are not taken") {
    StockIndex index;
    stock_up(index, {"kept", true}, {{0, 8}});
    stock_up(index, {"large"}, {{0, 9}});
    stock_up(index, {}, {{1, 8}});
    CHECK(index.take("g", {job_on({{0, 8}})}).at(0).present_bytes() == 0);
    CHECK(listing(index) == Listing{"kept ready 8", "large ready 9", " ready 8"});
}

TEST_CASE("a reshaped file keeps only the pages that are on the right node") {
    StockIndex index;
    stock_up(index, {}, {{1, 8}});
    const auto file = index.take("", {job_on({{0, 2}, {1, 3}, {2, 1}})}).at(0);
    const auto change = index.take_changes().at(0);
    REQUIRE(change.holes.size() == 2);
    CHECK((change.holes[0].first == 0 && change.holes[0].count == 2));
    CHECK((change.holes[1].first == 5 && change.holes[1].count == 1));
    CHECK(change.resizes);
    CHECK(service::missing_pages({file}) ==
          prealloc::PoolCounts{{{small_page, 0}, 2}, {{small_page, 2}, 1}});
}

TEST_CASE("kept stock yields last, and waits to be staged again") {
    StockIndex index;
    stock_up(index, {"kept", true}, {{0, 8}});
    stock_up(index, {"spare"}, {{0, 8}});
    CHECK(index.give_up({small_page, 0}, 3, anyones, "") == 3);
    CHECK(listing(index) == Listing{"kept ready 8", "spare partial 5"});
    CHECK(index.give_up({small_page, 0}, 99, anyones, "") == 13);
    CHECK(listing(index) == Listing{"kept waiting 0"});
    CHECK_FALSE(index.next_to_stage());
    index.retry_waiting();
    CHECK(index.next_to_stage()->name == "kept");
}

TEST_CASE("a part of the stock is drained by size, node and page size") {
    StockIndex index;
    stock_up(index, {"kept", true}, {{0, 8}});
    stock_up(index, {"spare"}, {{1, 4}, {2, 4}});
    CHECK(index.give_up(warm::StockPart{0, {}, 512 * small_page}, anyones, "") == 0);
    CHECK(index.give_up(warm::StockPart{3 * MiB}, anyones, "") == 4 * MiB);
    CHECK(index.give_up(warm::StockPart{0, {2}}, anyones, "") == 8 * MiB);
    CHECK(listing(index) == Listing{"kept ready 8", "spare partial 2"});
}

TEST_CASE("the cap counts what stock may come to hold, but not what is replaced") {
    StockIndex index;
    constexpr auto cap = 10 * small_page;
    index.add({"a"}, {job_on({{0, 6}})}, cap);
    CHECK_THROWS_AS(index.add({"b"}, {job_on({{0, 5}})}, cap), prealloc::OutOfPages);
    CHECK(index.add({"a"}, {job_on({{0, 10}})}, cap)->replaces_stock);
    CHECK(listing(index) == Listing{"a staging 0"});
}

TEST_CASE("stock that someone waits for is staged first, and the rest in turn") {
    StockIndex index;
    index.add({"a", true}, {job_on({{0, 1}})}, 0);
    index.add({"b", true}, {job_on({{0, 1}})}, 0);
    const auto awaited = index.add({"c", false, false, true}, {job_on({{0, 1}})}, 0);
    CHECK(index.next_to_stage() == awaited);
    index.remove(service::is(*awaited), "");
    for (const char* name : {"a", "b", "a"}) {
        CHECK(index.next_to_stage()->name == name);
    }
}

TEST_CASE("files from before a restart are listed by guest, and their ids are not used again") {
    StockIndex index;
    index.adopt({"g", true}, {7, job_on({{0, 4}}), {{0, 4}}, true});
    index.adopt({"g", true}, {3, job_on({{0, 4}}), {{0, 1}}, false});
    CHECK(listing(index) == Listing{"g ready 4", "g waiting 1"});
    CHECK(index.guests().size() == 1);
    CHECK(index.take("", {job_on({{0, 4}})}).at(0).id > 7);
}

TEST_CASE("a client under memory.max fills for itself only where hugetlb counts against it") {
    const bool is_accounted = GENERATE(false, true);
    const TestTree tree;
    tree.file("/proc/self/mountinfo",
              std::string("30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw") +
                  (is_accounted ? ",memory_hugetlb_accounting\n" : "\n"));
    tree.file("/proc/41/cgroup", "0::/limited/vm\n");
    tree.file("/proc/42/cgroup", "0::/free/vm\n");
    tree.file("/sys/fs/cgroup/limited/memory.max", "1073741824\n");
    tree.file("/sys/fs/cgroup/free/memory.max", "max\n");
    const std::vector files{job_on({{0, 4}})};
    CHECK(service::Peer{41, 0, 0, {}}.has_hugetlb_limit(files, tree.root()) == is_accounted);
    CHECK_FALSE(service::Peer{42, 0, 0, {}}.has_hugetlb_limit(files, tree.root()));
}

TEST_CASE("a listing during staging asks the kernel, and leaves the counts by node as they were") {
    service::Stock stock({});
    auto& file = stock.index().add({"g"}, {job_on({{0, 8}, {1, 8}})}, 0)->files[0];
    file.record({{0, 6}}, 6);
    const PageCounts before = file.found;
    REQUIRE(stock.open(file).present_pages() == 0);
    CHECK(prealloc::total_pages(stock.entries().at(0).pages) == 0);
    CHECK(file.found == before);
}
