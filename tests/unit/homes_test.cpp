#include "catch.hpp"
#include "scenario.hpp"

#include "plan/model/plan.hpp"

#include <fmt/format.h>

namespace {

using prealloc::GiB;
using Homes = std::vector<IdSet>;

/// Four nodes of 4 CPUs, 64 GiB and 1,024 hugepages. Node 3 is the nearest to node 1.
Scenario four_nodes() {
    Scenario host;
    for (int node = 0; node < 4; ++node) {
        host.node(node, 4, 1024);
        host.facts.host.nodes[node].total_bytes = 66 * GiB;
        host.facts.host.nodes[node].spare_bytes = 63 * GiB;
    }
    return host.distance(1, 3, 12);
}

std::string ram_cell(const std::string& id, int gib, const std::string& more = "") {
    return fmt::format(
        " -object memory-backend-ram,id={0},size={1}G,prealloc=on{2} -numa node,memdev={0}", id,
        gib, more);
}

Homes nodes_in(const plan::Plan& plan) {
    Homes homes;
    for (const auto& item : plan.backends) {
        homes.push_back(prealloc::nodes_of(item.planned_pages(plan.base_page_size)));
    }
    return homes;
}

const std::string as_libvirt = "-S -chardev socket,id=charmonitor,fd=9 ";

} // namespace

TEST_CASE("each rule of placement gives way to the one above, for both kinds of memory") {
    Scenario host = four_nodes();
    host.settings.auto_nodes = GENERATE(false, true);
    const std::string ram = GENERATE(ram_cell("a", 1), cell("a", 512));
    prealloc::Confinement& self = host.facts.host.self;
    host.facts.host.nodes[0].spare_bytes = 8 * GiB;
    host.pool().nodes[0].free = 600;
    CHECK(nodes_in(host.plan(ram)) == Homes{{1}});
    host.facts.devices = {{"gpu", {2}}, {"usb", {0}, {}, plan::DeviceSite::Traffic::little}};
    CHECK(nodes_in(host.plan(ram)) == Homes{{2}});
    self.cpu_mask = {0, 8};
    CHECK(nodes_in(host.plan(ram)) == Homes{{2}});
    self.cpu_mask = {12};
    CHECK(nodes_in(host.plan(ram)) == Homes{{3}});
    CHECK(nodes_in(host.plan(as_libvirt + ram)) == Homes{{2}});
    host.facts.libvirts_pins.vcpu_pins = {{0, {5}}};
    CHECK(nodes_in(host.plan(as_libvirt + ram)) == Homes{{1}});
    self.policy = {prealloc::Policy::bind, {0}};
    CHECK(nodes_in(host.plan(as_libvirt + ram)) == Homes{{0}});
}

TEST_CASE("guest nodes go in order to nodes of their own, whatever device is under none") {
    Scenario host = four_nodes();
    const std::string two = "-smp 2,sockets=2" + ram_cell("a", 1) + ram_cell("b", 2);
    CHECK(nodes_in(host.plan(two)) == Homes{{1}, {3}});
    host.facts.devices = {{"gpu", {3}}};
    CHECK(nodes_in(host.plan(two)) == Homes{{1}, {3}});
    CHECK(host.plan(two).warnings.empty());
    host.facts.devices = {{"gpu", {3}, 0}};
    CHECK(nodes_in(host.plan(two)) == Homes{{3}, {1}});
}

TEST_CASE("a guest takes as few nodes as have its memory and a CPU for each vCPU") {
    const Scenario host = four_nodes();
    CHECK(nodes_in(host.plan("-smp 6" + ram_cell("a", 1))) == Homes{{1, 3}});
    CHECK(nodes_in(host.plan(ram_cell("a", 100))) == Homes{{1, 3}});
}

TEST_CASE("what does not fit at home goes to the nearest node, and is said if others took it") {
    Scenario host = four_nodes();
    host.facts.devices = {{"gpu", {1}}};
    CHECK(nodes_in(host.plan(ram_cell("a", 70))) == Homes{{1, 3}});
    CHECK(host.plan(ram_cell("a", 70)).warnings.empty());
    host.facts.host.nodes[1].spare_bytes = 8 * GiB;
    CHECK(nodes_in(host.plan(ram_cell("a", 16))) == Homes{{1, 3}});
    CHECK_SAYS(host.plan(ram_cell("a", 16)).warnings.at(0), "8.25 GiB goes to node 3");
}

TEST_CASE("bound ordinary RAM stays bound in the background") {
    Scenario host = four_nodes();
    host.settings.background_fill = true;
    const auto item = host.plan(ram_cell("a", 1, ",policy=bind,host-nodes=2")).backends.at(0);
    CHECK(item.in_background);
    CHECK(item.mapping_policy() == prealloc::MemoryPolicy{prealloc::Policy::bind, {2}});
}

TEST_CASE("the advice for a device is given once, and following it ends the warning") {
    Scenario host = four_nodes();
    host.facts.devices = {{"gpu", {2}, 1}, {"nic", {2}, 1}};
    const auto line = [](int node) {
        return "-smp 2,sockets=2" + ram_cell("a", 1, ",policy=bind,host-nodes=0") +
               ram_cell("b", 1, fmt::format(",policy=bind,host-nodes={}", node));
    };
    REQUIRE(host.plan(line(1)).warnings.size() == 1);
    CHECK_SAYS(host.plan(line(1)).warnings[0], "; give backend b host-nodes=2,policy=bind");
    CHECK_SAYS(host.plan(as_libvirt + line(1)).warnings.at(0),
               "<memnode cellid='1' mode='strict' nodeset='2'/>");
    CHECK(host.plan(line(2)).warnings.empty());
    host.facts.devices = {{"gpu", {2}, 0}};
    CHECK_SAYS(host.plan(line(2)).warnings.at(0),
               "; put the device behind an expander bus with numa_node=1");
}
