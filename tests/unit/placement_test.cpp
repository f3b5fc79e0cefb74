#include "catch.hpp"
#include "scenario.hpp"

#include "plan/model/plan.hpp"

#include <rapidcheck.h>

namespace {

std::string policy(const std::string& mode, const IdSet& nodes) {
    std::string text = "policy=" + mode;
    for (const int node : nodes) {
        text += ",host-nodes=" + std::to_string(node);
    }
    return text;
}

/// The node of each page of the file; -2 where extents overlap.
std::vector<int> page_map(const plan::BackendPlan& item) {
    std::vector<int> nodes(item.pages(), -1);
    for (const auto& extent : item.extents) {
        for (std::uint64_t step = 0; step < extent.count; ++step) {
            int& node = nodes.at(extent.first + step * extent.stride);
            node = node == -1 ? extent.node : -2;
        }
    }
    return nodes;
}

} // namespace

TEST_CASE("bind spreads evenly, as far as each node has pages") {
    Scenario host;
    host.node(0, 1, 100).node(1, 1, 10).node(2, 1, 100);
    CHECK(host.plan(cell("a", 21, policy("bind", {0, 2}))).backends[0].shares ==
          PageCounts{{0, 11}, {2, 10}});
    CHECK(host.plan(cell("a", 90, policy("bind", {0, 1, 2, 9}))).backends[0].shares ==
          PageCounts{{0, 40}, {1, 10}, {2, 40}});
}

TEST_CASE("a backend moves over for one that has no other choice") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 10).node(2, 1, 10);
    const auto plan =
        host.plan(cell("a", 10, policy("bind", {0, 1})) + cell("b", 20, policy("bind", {1, 2})));
    CHECK(plan.problems.empty());
    CHECK(plan.backends[0].shares == PageCounts{{0, 10}});
    CHECK(plan.backends[1].shares == PageCounts{{1, 10}, {2, 10}});
}

TEST_CASE("interleave and preferred spill to the nearest node, with a warning") {
    Scenario host;
    host.node(0, 1, 2).node(1, 1, 9).node(2, 1, 9).distance(0, 2, 12);
    CHECK(page_map(host.plan(cell("a", 5, policy("interleave", {1, 2}))).backends[0]) ==
          std::vector{1, 2, 1, 2, 1});
    const auto dry = host.plan(cell("a", 6, policy("interleave", {0, 1})));
    CHECK(page_map(dry.backends[0]) == std::vector{0, 1, 0, 1, 1, 1});
    CHECK_SAYS(dry.warnings.at(0), "1 of its 6 pages go to node 1");
    const auto preferred = host.plan(cell("a", 5, policy("preferred", {0})));
    CHECK(page_map(preferred.backends[0]) == std::vector{0, 0, 2, 2, 2});
    CHECK_SAYS(preferred.warnings.at(0), "3 of its 5 pages go to node 2");
}

TEST_CASE("unbound memory takes as few nodes as hold it, or obeys what was inherited") {
    Scenario host;
    host.node(0, 1, 10).node(1, 1, 30).node(2, 1, 20).node(3, 1, 20).distance(1, 3, 12);
    CHECK(host.plan(cell("a", 25)).backends[0].shares == PageCounts{{1, 25}});
    CHECK(host.plan(cell("a", 40)).backends[0].shares == PageCounts{{1, 20}, {3, 20}});
    CHECK(host.plan(cell("a", 25)).pins.vcpus.empty());
    host.facts.host.self.cpu_mask = {0};
    CHECK(host.plan(cell("a", 5)).backends[0].shares == PageCounts{{0, 5}});
    host.facts.host.self.policy = {prealloc::Policy::bind, {2}};
    CHECK(host.plan(cell("a", 5)).backends[0].shares == PageCounts{{2, 5}});
    CHECK_SAYS(host.plan(cell("a", 25)).problems.at(0), "on node 2, but 20 are free");
}

TEST_CASE("overcommit and growth make up for an empty pool") {
    Scenario host;
    host.node(0, 1, 4).node(1, 1, 0);
    const std::string line = cell("a", 10, policy("bind", {0, 1}));
    host.pool().overcommit = 5;
    CHECK_FALSE(host.plan(line).problems.empty());
    host.pool().overcommit = 6;
    CHECK(host.plan(line).problems.empty());
    CHECK_FALSE(host.plan(line).backends[0].reserves);

    host.pool().overcommit = 0;
    host.settings.grow_pool = true;
    CHECK(host.plan(line).growth ==
          prealloc::PoolCounts{{{small_page, 0}, 1}, {{small_page, 1}, 5}});
    host.pool().reserved = 4;
    CHECK(host.plan(cell("a", 4)).growth == prealloc::PoolCounts{{{small_page, 0}, 4}});
    host.facts.host.nodes[0].spare_bytes = host.facts.host.nodes[1].spare_bytes = 0;
    CHECK_SAYS(host.plan(line).problems.at(0), "too little free memory");
}

TEST_CASE("a backend that does not fit is left if no preallocation was asked for") {
    Scenario host;
    host.node(0, 1, 1);
    const auto plan = host.plan("-m 8M -mem-path /huge");
    CHECK(plan.problems.empty());
    CHECK(plan.argv == argv_of("-m 8M -mem-path /huge"));
    CHECK_SAYS(plan.warnings.at(0), "needs 4 pages of 2 MiB on node 0, but 1 is free");
}

TEST_CASE("workers keep to their node and to the mask, and off CPUs that are set aside") {
    Scenario host;
    host.node(0, 2, 9, 2).node(1, 2, 9, 2).node(2, 0, 9).distance(1, 2, 12);
    const auto cpus = [&](int node) {
        return host.plan(cell("a", 9, policy("bind", {node}))).crews.at(node).cpus;
    };
    CHECK(cpus(2) == IdSet{4, 5, 6, 7});
    host.settings.threads = 2;
    CHECK(cpus(0) == IdSet{0, 2});
    host.settings.threads = 0;
    host.facts.host.self.cpu_mask = {0, 1};
    host.facts.host.isolated_cpus = {7};
    host.facts.claimed_cpus = {0, 1, 4};
    CHECK(cpus(0) == IdSet{0, 1});
    CHECK(cpus(1) == IdSet{5, 6});
    host.settings.fill_on_all_cpus = true;
    CHECK(cpus(0) == IdSet{2, 3});
    host.settings.fill_cpus = {3};
    CHECK(cpus(1) == IdSet{3});
    host.settings.fill_cpus = {3, 99};
    CHECK_SAYS(host.plan("").problems.at(0), "cannot fill from CPU 99");
}

TEST_CASE("pages are placed once each, within the pools, and refused only if they cannot fit") {
    CHECK(rc::check([] {
        constexpr int node_count = 4;
        Scenario host;
        for (int node = 0; node < node_count; ++node) {
            host.node(node, 1, *rc::gen::inRange(0, 30));
        }
        std::string line;
        std::vector<std::pair<unsigned long, std::uint64_t>> needs; // node mask and pages
        for (int count = *rc::gen::inRange(1, 6); count > 0; --count) {
            const auto mode =
                *rc::gen::element<std::string>("bind", "bind", "interleave", "preferred", "");
            const auto mask = *rc::gen::inRange(1UL, 1UL << node_count);
            const auto pages = *rc::gen::inRange<std::uint64_t>(1, 20);
            line += cell("m" + std::to_string(count), pages,
                         mode.empty() ? "" : policy(mode, IdSet::from_mask({mask})));
            needs.emplace_back(mode == "bind" ? mask : (1UL << node_count) - 1, pages);
        }
        // Hall's condition: no set of nodes is asked for more than it has.
        bool feasible = true;
        for (unsigned long set = 1; set < 1UL << node_count; ++set) {
            std::int64_t balance = 0;
            for (const int node : IdSet::from_mask({set})) {
                balance += static_cast<std::int64_t>(host.pool().on(node).free);
            }
            for (const auto& [mask, pages] : needs) {
                balance -= (mask & ~set) == 0 ? static_cast<std::int64_t>(pages) : 0;
            }
            feasible = feasible && balance >= 0;
        }
        const auto plan = host.plan(line);
        RC_ASSERT(plan.problems.empty() == feasible);
        PageCounts used;
        for (std::size_t at = 0; feasible && at < needs.size(); ++at) {
            PageCounts counted;
            for (const int node : page_map(plan.backends[at])) {
                RC_ASSERT(IdSet::from_mask({needs[at].first}).contains(node));
                RC_ASSERT(++used[node] <= host.pool().on(node).free);
                ++counted[node];
            }
            RC_ASSERT(counted == plan.backends[at].shares);
        }
    }));
}

TEST_CASE("--host-nodes auto takes the fewest and nearest nodes with room") {
    Scenario host;
    host.settings.auto_nodes = true;
    host.node(0, 2, 50).node(1, 2, 50).node(2, 2, 50).node(3, 2, 50).distance(1, 3, 12);
    const auto homes = [&](const std::string& line) {
        std::vector<IdSet> nodes;
        for (const auto& item : host.plan(line).backends) {
            nodes.push_back(item.binding.nodes);
        }
        return nodes;
    };
    using Homes = std::vector<IdSet>;
    CHECK(homes(cell("a", 20) + cell("b", 20)) == Homes{{1}, {3}});
    CHECK(homes(cell("a", 80)) == Homes{{1, 3}});
    CHECK(homes("-smp 4" + cell("a", 2)) == Homes{{1, 3}});
    CHECK(homes("-smp 99" + cell("a", 4)) == Homes{{0, 1, 2, 3}});
    CHECK(homes(cell("a", 30) + cell("b", 30)) == Homes{{1}, {3}});
    CHECK(homes(cell("a", 30, policy("bind", {0})) + cell("b", 30)) == Homes{{0}, {1}});
    CHECK_SAYS(host.plan(cell("a", 201)).problems.at(0), "on nodes 0-3, but 200 are free");
    host.facts.devices = {{"gpu", {2}}};
    CHECK(homes(cell("a", 20)) == Homes{{2}});
    host.facts.claimed_cpus = {4, 5};
    CHECK(homes(cell("a", 20)) == Homes{{0, 2}}); // the nearest CPU that is free

    host.settings.auto_nodes = false;
    host.settings.host_nodes = {1, 2};
    CHECK(homes(cell("a", 20)) == Homes{{1, 2}});
    CHECK(homes(cell("a", 20) + cell("b", 20)) == Homes{{1}, {2}});
    host.settings.host_nodes = {7};
    CHECK_SAYS(host.plan("").problems.at(0), "this host has no node 7");
}

TEST_CASE("the remedy for a shortage covers the whole guest, on nodes that can hold it") {
    Scenario host;
    host.node(0, 1, 2).node(1, 1, 0);
    const std::string bound = policy("bind", {0});
    CHECK_SAYS(host.plan(cell("a", 8, bound) + cell("b", 8, bound)).problems.back(),
               "add 14 with 'echo 16 > ");
    host.facts.host.nodes[0].spare_bytes = 0;
    CHECK_SAYS(host.plan(cell("a", 8, policy("bind", {0, 1}))).problems.back(),
               "'echo 6 > /sys/devices/system/node/node1/");
}

TEST_CASE("the pool grows for a backend that is left, too") {
    Scenario host;
    host.node(0, 1, 0);
    host.settings.grow_pool = true;
    CHECK(host.plan(cell("a", 4, "prealloc=off")).growth ==
          prealloc::PoolCounts{{{small_page, 0}, 4}});
    CHECK(host.plan(cell("a", 4, "prealloc=off,reserve=off")).growth.empty());
}

TEST_CASE("unbound ordinary RAM that overflows our node is zeroed on the node that it goes to") {
    Scenario host;
    host.node(0, 2, 0).node(1, 2, 0);
    host.facts.host.self.cpu_mask = {0};
    host.facts.host.nodes.at(0).spare_bytes = (64 + 100) * MiB;
    const plan::Plan plan = host.plan("-m 256M -mem-prealloc");
    CHECK(plan.backends.at(0).planned_pages(MiB) == PageCounts{{0, 100}, {1, 156}});
    CHECK(plan.crews.at(1).cpus == IdSet{2, 3});
}

TEST_CASE("--host-nodes does not bind ordinary RAM to more than a node has") {
    Scenario host;
    host.node(0, 1, 0).node(1, 1, 0);
    for (auto& [id, node] : host.facts.host.nodes) {
        node.total_bytes = node.spare_bytes = 1000 * MiB;
    }
    host.settings.auto_nodes = true;
    CHECK(host.plan("-m 400").backends[0].binding.nodes == IdSet{0});
    host.facts.untouched_bytes[0] = 400 * MiB;
    CHECK(host.plan("-m 400").backends[0].binding.nodes == IdSet{1});
    host.settings.host_nodes = {1};
    CHECK_SAYS(host.plan("-m 1200 -mem-prealloc").problems.at(0), "ordinary memory on node 1");
    CHECK_SAYS(host.plan("-m 1200").warnings.at(0), "ordinary memory on node 1");
}

TEST_CASE("auto grows a pool next to the CPUs sooner than use a remote one") {
    Scenario host;
    host.node(0, 2, 64).node(1, 2, 0);
    host.settings.auto_nodes = host.settings.grow_pool = true;
    host.facts.host.self.cpu_mask = {2, 3};
    CHECK(host.plan(cell("a", 64)).backends[0].shares == PageCounts{{1, 64}});
}
