#include "catch.hpp"
#include "scenario.hpp"

#include "plan/memory/ram_demand.hpp"

#include <fmt/format.h>

namespace {

using plan::Action;
using prealloc::GiB;

/// One node, on which the kernel and the host's services use a fiftieth.
Scenario idle_host(std::uint64_t bytes) {
    Scenario host;
    host.node(0, 4, 0);
    host.facts.host.nodes[0].total_bytes = bytes;
    host.facts.host.nodes[0].spare_bytes = bytes / 50 * 49;
    return host;
}

std::string ram_of(std::uint64_t bytes, const std::string& backend = "ram,prealloc=on") {
    return fmt::format("-M memory-backend=m -object memory-backend-{},id=m,size={}", backend,
                       bytes);
}

std::uint64_t advised_limit(const plan::Plan& plan) {
    const std::string line = plan.warnings.at(0).line();
    return std::stoull(line.substr(line.find("'echo ") + 6));
}

} // namespace

TEST_CASE("a guest of 95% of an idle host is filled, and a larger one is QEMU's as written") {
    const std::uint64_t total = GENERATE(32, 256, 8192) * GiB;
    const Scenario host = idle_host(total);
    const plan::Plan fitting = host.plan(ram_of(total / MiB / 20 * 19 * MiB));
    CHECK(fitting.backends.at(0).action == Action::fill);
    CHECK(fitting.warnings.empty());

    const plan::Plan large = host.plan(ram_of(total));
    CHECK(large.backends.at(0).action == Action::delegate);
    CHECK(large.argv.at(4) == argv_of(ram_of(total)).at(4));
    CHECK(large.warnings.at(0).kind == plan::Kind::ordinary_memory_short);
}

TEST_CASE("RAM that does not fit is not preallocated unasked, and never in part") {
    Scenario host = idle_host(8 * GiB);
    const std::string dimm = " -object memory-backend-ram,id=d,size=7G -device pc-dimm,memdev=d";
    const std::string cause =
        GENERATE(" -overcommit mem-lock=on", " -device vfio-pci,host=1:0.0", "");
    host.settings.always_preallocates = cause.empty();
    const std::string line = ram_of(GiB, "ram") + dimm + cause;
    CHECK(host.plan(line).argv == argv_of(line));
    CHECK(host.plan(line).warnings.size() == 1);
}

TEST_CASE("the limit that a warning names is enough, with page tables and QEMU's own memory") {
    const std::uint64_t size = GENERATE(1, 4096) * GiB;
    const std::string line = ram_of(size) + GENERATE("", " -device vfio-pci,host=1:0.0 -smp 64");
    Scenario host = idle_host(8192 * GiB);
    host.facts.memory_limits = {{"/memory.high", size, 100 * MiB}};
    const auto advised = advised_limit(host.plan(line));
    CHECK(advised > 100 * MiB + size + size / 512);
    CHECK(advised < size + size / 200 + GiB);
    host.facts.memory_limits[0].limit_bytes = advised;
    CHECK(host.plan(line).backends.at(0).action == Action::fill);
    CHECK(host.plan(line).warnings.empty());
}

TEST_CASE("a private memfd takes its size twice") {
    Scenario host = idle_host(8 * GiB);
    CHECK(host.plan(ram_of(5 * GiB, "memfd,prealloc=on")).backends.at(0).action == Action::fill);
    CHECK(host.plan(ram_of(5 * GiB, "memfd,prealloc=on,share=off")).backends.at(0).action ==
          Action::delegate);
}

TEST_CASE("what other starts are owed counts on its node, and under its own limit alone") {
    const Scenario host = idle_host(8 * GiB);
    const prealloc::Owed owed{{{{4096, 0}, GiB / 4096}}, {{prealloc::limit_key(7, false), GiB}}};
    const plan::Room room(host.facts.host, {{"/shared", 2 * GiB, 0, 7}, {"/own", 2 * GiB, 0, 8}},
                          {}, owed);
    CHECK(room.free_on({0}) == plan::Room(host.facts.host).free_on({0}) - GiB);
    CHECK(room.cgroups.at(0).free_bytes() == GiB);
    CHECK(room.cgroups.at(1).free_bytes() == 2 * GiB);
}

TEST_CASE("the register gives back what is published, as it shrinks and ends") {
    const prealloc::PoolId pool{4096, 1000}; // no real launch has such a node
    const auto key = prealloc::limit_key(0x765432, true);
    {
        prealloc::OwedPages first;
        prealloc::OwedPages second;
        first.publish({{{pool, 5}}, {{key, 3 * GiB}}});
        second.publish({{{pool, 7}}, {{key, GiB}}});
        first.publish({{{pool, 2}}});
        CHECK(prealloc::read_owed().pages.at(pool) == 9);
        CHECK(prealloc::read_owed().bytes_by_limit.at(key) == GiB);
    }
    CHECK_FALSE(prealloc::read_owed().pages.contains(pool));
}
