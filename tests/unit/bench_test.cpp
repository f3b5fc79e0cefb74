#include "catch.hpp"
#include "ctl/bench/statistics.hpp"

TEST_CASE("two cases differ only if one wins too often for chance") {
    const bench::Samples ones(7, 1);
    CHECK(bench::median({9, 1, 2, 4}) == 3);
    CHECK(bench::differ(ones, bench::Samples(7, 1.01)));
    CHECK_FALSE(bench::differ(ones, {2, 2, 2, 2, 2, 0, 0}));
    CHECK_FALSE(bench::differ({1, 1, 1, 1}, {9, 9, 9, 9}));
    CHECK_FALSE(bench::differ(ones, ones));
    CHECK(bench::differ(ones, {9, 9, 9, 9, 9, 9, 0}));
}
