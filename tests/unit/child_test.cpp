#include "catch.hpp"
#include "prealloc/system/child.hpp"

#include <chrono>

#include <pthread.h>
#include <unistd.h>

TEST_CASE("a child that is stuck before it runs its program is killed at the limit") {
    static bool is_stuck = false;
    const auto hold = [] {
        if (is_stuck) {
            is_stuck = false;
            ::sleep(20); // not for ever, so that a child that was spared fails the test
        }
    };
    REQUIRE(::pthread_atfork(nullptr, nullptr, hold) == 0);
    CHECK(prealloc::output_of({"echo", "ran"}, std::chrono::minutes(1)) == "ran\n");

    is_stuck = true;
    const auto output = prealloc::output_of({"echo", "ran"}, std::chrono::milliseconds(50));
    is_stuck = false;
    CHECK(!output);
}
