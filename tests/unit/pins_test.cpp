#include "catch.hpp"
#include "scenario.hpp"

#include <fmt/core.h>
#include <rapidcheck.h>

#include <random>

namespace {

Scenario one_to_one() {
    Scenario host;
    host.settings.pin = plan::PinMode::one_to_one;
    return host;
}

IdSet random_part(const IdSet& all, std::mt19937& random, unsigned percent) {
    std::vector<int> part;
    std::copy_if(all.begin(), all.end(), std::back_inserter(part),
                 [&](int) { return random() % 100 < percent; });
    return IdSet(part);
}

/// Sparse ids, nodes without CPUs or memory, offline, isolated, fenced-off and claimed CPUs.
Scenario random_host(std::mt19937& random, bool huge) {
    const auto pick = [&](int least, int most) {
        return least + static_cast<int>(random() % (most - least + 1));
    };
    Scenario scenario;
    const int threads = huge ? 8 : pick(1, 8);
    for (int count = 0, id = pick(0, 3), nodes = huge ? 16 : pick(1, 6); count < nodes;
         ++count, id += pick(1, 7)) {
        scenario.node(id, huge ? 32 : pick(count == 0 ? 1 : 0, 6), 100, threads, pick(1, 3));
    }
    prealloc::Host& host = scenario.facts.host;
    const IdSet offline = random_part(host.online_cpus - IdSet{0}, random, pick(0, 1) * 15);
    host.online_cpus = host.online_cpus - offline;
    for (auto& [id, node] : host.nodes) {
        node.cpus = node.cpus - offline;
        node.has_memory = id == host.nodes.begin()->first || pick(0, 4) != 0;
        scenario.distance(id, host.nodes.begin()->first, pick(11, 13));
    }
    for (auto& core : host.cores) {
        core.cpus = core.cpus - offline;
        core.slow = pick(0, 3) == 0;
    }
    std::erase_if(host.cores, [](const auto& core) { return core.cpus.empty(); });
    host.isolated_cpus = random_part(host.online_cpus, random, pick(0, 1) * 30);
    host.self.allowed_nodes = host.memory_nodes();
    host.self.allowed_cpus =
        random_part(host.online_cpus, random, 100 - pick(0, 1) * 30) | IdSet{0};
    host.self.cpu_mask = host.self.allowed_cpus.avoiding(host.isolated_cpus);
    scenario.facts.claimed_cpus = random_part(host.online_cpus, random, pick(0, 1) * 20);
    return scenario;
}

} // namespace

TEST_CASE("--pin numa narrows each vCPU to its memory's nodes") {
    Scenario host;
    host.node(0, 2, 9).node(1, 3, 9).node(2, 0, 9).distance(1, 2, 12);
    const auto pins = [&](int node) {
        return host
            .plan(fmt::format("-smp 2,sockets=2{}{}",
                              cell("a", 1, fmt::format("host-nodes={},policy=bind", node)),
                              cell("b", 1)))
            .pins.vcpus;
    };
    using Masks = std::map<int, IdSet>;
    CHECK(pins(0) == Masks{{0, {0, 1}}});
    CHECK(pins(2) == Masks{{0, {2, 3, 4}}});
    host.facts.host.isolated_cpus = {4};
    host.facts.claimed_cpus = {2};
    CHECK(pins(1) == Masks{{0, {3}}});
    host.facts.host.self.cpu_mask = {0};
    CHECK(pins(1).empty());
}

TEST_CASE("one-to-one respects cores, caches, speed and isolation") {
    Scenario host = one_to_one();
    host.node(0, 8, 0, 2, 2);
    const auto cpus = [&](const std::string& smp) {
        return dedicated_cpus(host.plan("-smp " + smp));
    };
    CHECK(cpus("4,threads=2") == std::vector{2, 3, 4, 5});
    CHECK(cpus("4,threads=4") == std::vector{2, 3, 4, 5});
    CHECK(cpus("10") == std::vector{8, 10, 12, 14, 2, 4, 6, 0, 3, 5});
    host.settings.reserved_cpus = {2, 3, 8};
    CHECK(cpus("3") == std::vector{0, 4, 6});
    CHECK_SAYS(host.plan("-smp 14").problems.at(0), "3 are in --reserved-cpus");
    host.settings.reserved_cpus = {};
    host.facts.claimed_cpus = {0};
    CHECK(cpus("3") == std::vector{2, 4, 6});
    CHECK(cpus("4") == std::vector{8, 10, 12, 14});
    host.facts.host.cores[1].slow = true;
    CHECK(cpus("2") == std::vector{4, 6});
    host.facts.host.isolated_cpus = {14, 15};
    host.facts.host.self.cpu_mask = host.facts.host.online_cpus - IdSet{14, 15};
    CHECK(cpus("2") == std::vector{14, 8});
    host.facts.host.self.cpu_mask = {2, 3};
    CHECK(cpus("2") == std::vector{2, 3});
    CHECK_SAYS(host.plan("-smp 3").problems.at(0), "needs 3 CPUs on node 0, but 2 are free");
}

TEST_CASE("unbound memory goes where there are CPUs to dedicate") {
    Scenario host = one_to_one();
    host.node(0, 2, 99).node(1, 2, 9);
    host.facts.claimed_cpus = {0};
    const auto plan = host.plan("-smp 2" + cell("a", 4));
    CHECK(dedicated_cpus(plan) == std::vector{2, 3});
    CHECK(plan.backends[0].shares == PageCounts{{1, 4}});
}

TEST_CASE("an operator's list is followed in order, and checked") {
    Scenario host;
    host.node(0, 2, 9).node(1, 2, 9);
    host.settings.pin = plan::PinMode::list;
    host.facts.claimed_cpus = {2};
    const auto with = [&](std::vector<int> list) {
        host.settings.pin_list = std::move(list);
        return host.plan("-smp 2" + cell("a", 1, "host-nodes=0,policy=bind"));
    };
    CHECK(dedicated_cpus(with({1, 0})) == std::vector{1, 0});
    CHECK_SAYS(with({3, 0}).warnings.at(0), "vCPU 0 away from the memory on node 0");
    CHECK_SAYS(with({1}).problems.at(0), "lists 1 CPU for 2 vCPUs");
    CHECK_SAYS(with({1, 1}).problems.at(0), "twice");
    CHECK_SAYS(with({1, 9}).problems.at(0), "CPU 9: offline");
    CHECK_SAYS(with({1, 2}).problems.at(0), "CPU 2: dedicated to another guest");
}

TEST_CASE("on any host, pins are allowed, local, unshared and repeatable") {
    CHECK(rc::check([] {
        std::mt19937 random(
            *rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<unsigned>())));
        const bool huge = random() % 40 == 0;
        Scenario scenario = random_host(random, huge);
        const prealloc::Host& host = scenario.facts.host;
        const bool dedicated = random() % 3 != 0;
        scenario.settings.pin = dedicated ? plan::PinMode::one_to_one : plan::PinMode::numa;

        const auto sockets = 1 + random() % 3;
        const auto threads = 1 + random() % 2;
        const auto per_socket = threads * (1 + random() % (huge ? 60 : 3));
        std::string line =
            fmt::format("-smp {},sockets={},threads={}", sockets * per_socket, sockets, threads);
        std::vector<int> homes;
        while (homes.size() < sockets) {
            homes.push_back(
                host.self.allowed_nodes.ids()[random() % host.self.allowed_nodes.size()]);
            line += cell(fmt::format("m{}", homes.size()), 1,
                         fmt::format("host-nodes={},policy=bind", homes.back()));
        }
        const plan::Plan plan = scenario.plan(line);
        RC_ASSERT(scenario.plan(line).pins.vcpus == plan.pins.vcpus);

        IdSet given = scenario.facts.claimed_cpus;
        for (const auto& [index, cpus] : plan.pins.vcpus) {
            const IdSet local = host.cpus_served_by({homes.at(index / per_socket)});
            RC_ASSERT(!cpus.empty());
            RC_ASSERT((dedicated ? host.self.allowed_cpus : host.self.cpu_mask).includes(cpus));
            RC_ASSERT(local.empty() || local.includes(cpus));
            RC_ASSERT(!dedicated || (cpus.size() == 1 && !given.contains(cpus.front())));
            given |= cpus;
        }
        const auto has_room = [&](int node) {
            const IdSet free =
                (host.cpus_of({node}) & host.self.allowed_cpus) - scenario.facts.claimed_cpus;
            return free.size() >= per_socket * std::count(homes.begin(), homes.end(), node);
        };
        if (dedicated) {
            RC_ASSERT(plan.problems.empty() == (plan.pins.vcpus.size() == sockets * per_socket));
            RC_ASSERT(plan.problems.empty() || !std::all_of(homes.begin(), homes.end(), has_room));
        }
    }));
}

TEST_CASE("--pin numa does not squeeze a guest in silence") {
    Scenario host;
    host.node(0, 2, 9).node(1, 2, 9);
    host.facts.claimed_cpus = {0};
    const auto plan = host.plan("-smp 4" + cell("a", 1, "host-nodes=0,policy=bind"));
    CHECK(plan.pins.vcpus.at(0) == IdSet{0, 1});
    CHECK_SAYS(plan.warnings.at(0), "4 vCPUs will share CPUs 0-1");
}

TEST_CASE("vCPUs that -device adds are counted") {
    Scenario host = one_to_one();
    host.node(0, 1, 0);
    CHECK_SAYS(host.plan("-smp 1,maxcpus=3,sockets=3 -device "
                         "qemu64-x86_64-cpu,socket-id=2,core-id=0,thread-id=0")
                   .problems.at(0),
               "needs 2 CPUs");
}
