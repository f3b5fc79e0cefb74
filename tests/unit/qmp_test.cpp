#include "catch.hpp"

#include "prealloc/system/child.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "qemu/qmp.hpp"

#include <tuple>

#include <sys/socket.h>

namespace {

/// A QMP server that has already said all it is going to.
struct ScriptedQemu {
    explicit ScriptedQemu(const std::string& script) {
        prealloc::write_all(ends.second.get(), "a socket",
                            "{\"QMP\":{}}\r\n{\"return\":{}}\r\n" + script);
        ::shutdown(ends.second.get(), SHUT_WR);
    }
    qemu::Monitor connect() { return qemu::Monitor(std::move(ends.first)); }

    std::pair<prealloc::Descriptor, prealloc::Descriptor> ends = prealloc::make_socket_pair();
};

} // namespace

TEST_CASE("an event that comes before an answer is kept until it is taken") {
    ScriptedQemu qemu("{\"event\":\"RESUME\"}\n{\"return\":{\"running\":false}}\n");
    qemu::Monitor monitor = qemu.connect();
    CHECK_FALSE(monitor.is_running());
    CHECK_FALSE(monitor.take_event("STOP"));
    CHECK(monitor.take_event("RESUME"));
    CHECK_FALSE(monitor.take_event("RESUME"));
    CHECK_THROWS_AS(monitor.is_running(), prealloc::Error);
}

TEST_CASE("vCPU threads are read past events, and the monitor is only asked") {
    ScriptedQemu qemu(R"({"event":"RTC_CHANGE"})"
                      "\n"
                      R"({"return":[{"cpu-index":3,"thread-id":77,"props":{"node-id":1}}]})"
                      "\n");
    const auto threads = qemu.connect().vcpu_threads();
    REQUIRE(threads.size() == 1);
    CHECK(std::tuple(threads[0].index, threads[0].thread, threads[0].guest_node) ==
          std::tuple(3, 77, 1));
    CHECK(prealloc::read_all(qemu.ends.second.get(), "a socket", 4096) ==
          "{\"execute\":\"qmp_capabilities\"}\n{\"execute\":\"query-cpus-fast\"}\n");
}
