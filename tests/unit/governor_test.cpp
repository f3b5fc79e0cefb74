#include "catch.hpp"
#include "ctl/govern/policy.hpp"
#include "scenario.hpp"

#include <rapidcheck.h>

#include <utility>

namespace {

/// Two nodes of four two-thread cores: CPUs 0-7 and 8-15.
struct Guest {
    Guest() { machine.node(0, 4, 0, 2).node(1, 4, 0, 2); }

    /// Takes a step with that steal on every CPU, and returns the cores in use.
    std::size_t step(std::optional<double> steal) {
        decide([&](const IdSet&) { return steal; });
        return in_use().size() / 2;
    }

    /// Takes steps on a host that steals `percent` from each `contended` CPU that has tasks, and
    /// `when_idle` from one that has none. Returns the steps, from 1, at which a core moved.
    std::vector<int> run(int steps, const IdSet& contended, double percent = 50,
                         double when_idle = 0) {
        std::vector<int> moves;
        for (int number = 1; number <= steps; ++number) {
            const IdSet before = withheld;
            decide([&](const IdSet& cpus) {
                const auto busy = static_cast<double>(((cpus & contended) - before).size());
                const auto idle = static_cast<double>((cpus & contended & before).size());
                return (percent * busy + when_idle * idle) / static_cast<double>(cpus.size());
            });
            moves.insert(moves.end(), withheld != before ? 1 : 0, number);
        }
        return moves;
    }

    void decide(const govern::StealOn& steal_on) {
        const prealloc::Host& host = machine.facts.host;
        withheld = policy.next_withheld(host, host.online_cpus, needed, withheld, steal_on);
    }

    [[nodiscard]] IdSet in_use() const { return machine.facts.host.online_cpus - withheld; }

    std::vector<std::size_t> trace(const std::vector<double>& steals) {
        std::vector<std::size_t> cores;
        cores.reserve(steals.size());
        for (const double steal : steals) {
            cores.push_back(step(steal));
        }
        return cores;
    }

    Scenario machine;
    govern::Policy policy{{}};
    IdSet needed;
    IdSet withheld;
};

using Counts = std::vector<std::size_t>;
using Moves = std::vector<int>;

} // namespace

TEST_CASE("the governor settles where steal falls between the marks, and recovers") {
    Guest guest;
    std::size_t cores = 8;
    Counts seen;
    while (seen.size() < 8) { // a host with room for three cores
        seen.push_back(cores = guest.step(cores > 3 ? 5.0 * static_cast<double>(cores - 3) : 2));
    }
    CHECK(seen == Counts{7, 6, 5, 4, 3, 3, 3, 3});
    CHECK(guest.trace({0, 1, 0, 1.4, 0, 0}) == Counts{4, 5, 6, 7, 8, 8});
}

TEST_CASE("the governor does not flap between the marks, or move without a reading") {
    Guest guest;
    CHECK(guest.trace({9, 9, 1.5, 4, 1.6, 3.9, 1.5, 4}) == Counts{7, 6, 6, 6, 6, 6, 6, 6});
    CHECK(guest.step(std::nullopt) == 6);
}

TEST_CASE("the contended core is the one taken, and is tried again ever more rarely") {
    const int first = GENERATE(0, 6, 14);
    const IdSet core{first, first + 1};
    Guest guest;
    CHECK(guest.run(700, core) == Moves{1, 16, 17, 77, 78, 318, 319, 559, 560});
    CHECK(guest.withheld == core);
}

TEST_CASE("when contention ends, the core comes back and the long wait is forgotten") {
    Guest guest;
    guest.run(560, {0, 1});
    CHECK(guest.run(300, {}) == Moves{240});
    CHECK(guest.withheld.empty());
    CHECK(guest.run(20, {0, 1}) == Moves{1, 16, 17});
}

TEST_CASE("a core that shows steal even while it is out is not tried") {
    Guest guest;
    CHECK(guest.run(500, {2, 3}, 50, 10) == Moves{1});
    CHECK(guest.run(5, {}) == Moves{1});
}

TEST_CASE("it settles on a host where one core more takes steal from none to much") {
    Guest guest;
    std::size_t cores = 8;
    Moves tries;
    for (int step = 1; step <= 600; ++step) {
        const std::size_t before = std::exchange(cores, guest.step(cores > 3 ? 20 : 0));
        tries.insert(tries.end(), cores > before ? 1 : 0, step);
    }
    CHECK(tries == Moves{6, 22, 83, 324, 565});
    CHECK(cores == 3);
}

TEST_CASE("one core's long wait does not delay those that a passing load took") {
    Guest guest;
    guest.run(320, {0, 1});
    CHECK(guest.trace({9, 9, 0, 0, 0}) == Counts{6, 5, 6, 7, 7});
    CHECK(guest.withheld == IdSet{0, 1});
}

TEST_CASE("tasks are not left on the last core when only that one is still contended") {
    Guest guest;
    guest.run(20, guest.in_use());
    const IdSet last = guest.in_use();
    REQUIRE(last.size() == 2);
    guest.run(100, last);
    CHECK(guest.withheld == last);
}

TEST_CASE("quiet cores are not taken for the steal of one that has to stay") {
    Guest guest;
    guest.needed = {0};
    CHECK(guest.run(100, {0, 1}).empty());
}

TEST_CASE("when contention moves, just the cores that have it end up out, and few are tried") {
    const IdSet past = *IdSet::parse(GENERATE("0-3", "4-13", "0-15"));
    const IdSet present = *IdSet::parse(GENERATE("0-1", "2-9", "2-15"));
    Guest guest;
    guest.run(100, past);
    guest.run(8 * 241, present);
    const IdSet a_step_before = guest.withheld; // either step may be a try
    guest.run(1, present);
    CHECK((a_step_before | guest.withheld) == present);
    CHECK(guest.run(2 * 241, present).size() == 4);
}

TEST_CASE("a pinned task keeps its core, or gets it back at once") {
    Guest guest;
    guest.needed = govern::cpus_needed_by({{15}, {14, 15}}, {});
    guest.trace(std::vector<double>(20, 50));
    CHECK(guest.machine.facts.host.online_cpus - guest.withheld == IdSet{14, 15});
    guest.needed = govern::cpus_needed_by({{3}, {0, 14}}, guest.withheld);
    CHECK(guest.needed == IdSet{3, 14});
    CHECK(guest.step(2) == 2);
}

TEST_CASE("if the last core in use is unplugged, another comes back") {
    Guest guest;
    guest.trace(std::vector<double>(20, 50));
    auto& online = guest.machine.facts.host.online_cpus;
    online = guest.withheld;
    CHECK(guest.step(50) == 1);
}

TEST_CASE("on any trace, cores go whole, one a step, evenly over nodes, and never the last") {
    CHECK(rc::check([] {
        Guest guest;
        const prealloc::Host& host = guest.machine.facts.host;
        long before = 8;
        for (const int steal :
             *rc::gen::container<std::vector<int>>(rc::gen::element(0, 2, 9, 50))) {
            const auto cores = static_cast<long>(guest.step(steal));
            const auto gone_from = [&](int node) {
                return static_cast<long>((guest.withheld & host.cpus_of({node})).size());
            };
            RC_ASSERT(cores >= 1);
            RC_ASSERT(std::abs(cores - std::exchange(before, cores)) <= 1);
            RC_ASSERT(std::abs(gone_from(0) - gone_from(1)) <= 2);
            for (const int cpu : guest.withheld) {
                RC_ASSERT(guest.withheld.contains(cpu ^ 1));
            }
        }
    }));
}

TEST_CASE("steal is read over the CPUs in use, and not across a pause") {
    const auto before = govern::parse_proc_stat(
        "cpu 9 9 9 9 9 9 9 9\ncpu0 100 0 0 0 0 0 0 10 77 0\ncpu1 0 0 0 50 0 0 0 0 0 0\n");
    const auto after = govern::parse_proc_stat(
        "cpu0 180 0 0 0 0 0 0 30 99 0\ncpu1 0 0 0 150 0 0 0 0 0 0\ncpu2 0 0 0 0 0 0 0 500 0 0\n");
    CHECK(govern::steal_between(before, after, {0}, 100) == 20);
    CHECK(govern::steal_between(before, after, {0, 1, 2}, 100) == 10);
    CHECK_FALSE(govern::steal_between(before, before, {0}, 100));
    CHECK_FALSE(govern::steal_between(after, {{0, {0, 500}}}, {0}, 100));
    CHECK_FALSE(govern::steal_between(before, after, {0}, 10));
}
