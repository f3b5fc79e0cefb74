#include "catch.hpp"
#include "scenario.hpp"

#include "plan/model/plan.hpp"

#include <tuple>

using prealloc::Policy;

namespace {

/// Node n has CPUs 2n and 2n+1.
Scenario background_host(const std::vector<std::uint64_t>& free_pages) {
    Scenario host;
    for (std::size_t node = 0; node < free_pages.size(); ++node) {
        host.node(static_cast<int>(node), 2, free_pages[node]);
    }
    host.settings.background_fill = true;
    return host;
}

std::string told_to_qemu(const plan::Plan& plan) {
    return prealloc::join(plan.argv, " ");
}

void check_foreground(const plan::Plan& plan, const std::string& why) {
    REQUIRE(plan.problems.empty());
    CHECK_FALSE(plan.fills_in_background());
    CHECK_SAYS(plan.backends.at(0).why_foreground, why);
    CHECK_SAYS(plan.backends.at(0).reason, "not in the background, as ");
    CHECK(plan.fills_while_held());
}

} // namespace

TEST_CASE("a background fill is opt-in, and on one node keeps the policy") {
    Scenario host = background_host({100});
    const std::string line = cell("a", 8, "policy=bind,host-nodes=0");
    const plan::Plan plan = host.plan(line);
    CHECK(plan.backends.at(0).in_background);
    CHECK_FALSE(plan.fills_while_held());
    CHECK(plan.warnings.empty());
    CHECK_SAYS(told_to_qemu(plan), "prealloc=off");
    CHECK_SAYS(told_to_qemu(plan), "policy=bind");

    host.settings.background_fill = false;
    CHECK_FALSE(host.plan(line).fills_in_background());
    CHECK(host.plan(line).backends.at(0).why_foreground.empty());
}

TEST_CASE("QEMU's policy puts a touched page where a worker would, and is never bind") {
    const std::vector<std::tuple<std::string, std::uint64_t, Policy, IdSet>> cases{
        {"policy=bind,host-nodes=2", 8, Policy::preferred, {2}},
        {"policy=preferred,host-nodes=1", 8, Policy::preferred, {1}},
        {"policy=bind,host-nodes=1-2", 8, Policy::interleave, {1, 2}},
        {"policy=interleave,host-nodes=0-2", 8, Policy::interleave, {0, 1, 2}},
        {"", 8, Policy::preferred, {0}},
        {"", 20, Policy::interleave, {0, 1}}};
    for (const auto& [binding, pages, mode, nodes] : cases) {
        CAPTURE(binding, pages);
        const plan::Plan plan = background_host({16, 16, 16}).plan(cell("a", pages, binding));
        const plan::BackendPlan& item = plan.backends.at(0);
        REQUIRE(item.touch_policy);
        CHECK(item.touch_policy->nodes == nodes);
        CHECK(item.spill_nodes == IdSet{0, 1, 2});
        CHECK_SAYS(told_to_qemu(plan), "policy=" + std::string(prealloc::policy_name(mode)));
        CHECK_FALSE(prealloc::contains(told_to_qemu(plan), "policy=bind"));

        std::vector<int> laid_out(pages, -1);
        for (const auto& extent : item.extents) {
            for (std::uint64_t step = 0; step < extent.count; ++step) {
                laid_out.at(extent.first + step * extent.stride) = extent.node;
            }
        }
        for (std::uint64_t page = 0; page < pages; ++page) {
            CHECK(laid_out[page] == nodes.ids()[page % nodes.size()]);
        }
    }
}

TEST_CASE("guests that a background fill cannot help are filled first, with the reason") {
    const std::vector<std::pair<std::string, std::string>> cases{
        {" -device vfio-pci,host=81:00.0", "VFIO"},
        {" -overcommit mem-lock=on", "mem-lock"},
        {" -incoming defer", "-incoming"},
        {" -device virtio-balloon-pci,free-page-reporting=on", "free page reporting"}};
    for (const auto& [more, why] : cases) {
        check_foreground(background_host({100}).plan(cell("a", 8) + more), why);
    }
    CHECK(background_host({100})
              .plan(cell("a", 8) + " -device virtio-balloon-pci -overcommit mem-lock=off")
              .fills_in_background());
}

TEST_CASE("so are backends that it cannot help") {
    Scenario host = background_host({4, 16});
    SECTION("QEMU will be out of reach") {
        host.facts.restrictions.why_out_of_reach = "it changes its user";
        check_foreground(host.plan(cell("a", 8)), "it changes its user");
    }
    SECTION("uneven shares") {
        check_foreground(host.plan(cell("a", 20, "policy=bind,host-nodes=0-1")), "uneven");
    }
    SECTION("overcommit") {
        host.pool().overcommit = 100;
        check_foreground(host.plan(cell("a", 40, "policy=bind,host-nodes=1")), "overcommitted");
    }
    SECTION("mbind is refused") {
        host.facts.restrictions.may_bind_memory = false;
        check_foreground(host.plan(cell("a", 8)), "cannot be told its nodes");
    }
    SECTION("few threads are left") {
        host.settings.threads = 500;
        host.facts.restrictions.spare_threads = 400;
        check_foreground(host.plan(cell("a", 8)), "limit on processes");
    }
}

TEST_CASE("every kind of memory goes to the background, in place") {
    Scenario host = background_host({100});
    host.facts.host.nodes.at(0).spare_bytes = prealloc::GiB;
    auto& named = host.facts.paths["/huge/named"] = host.facts.paths["/huge"];
    named.kind = prealloc::PathFacts::Kind::new_file;
    for (const std::string& line :
         {std::string("-m 16M -mem-prealloc"), std::string("-m 16M -mem-path /huge"), cell("a", 8),
          shared_cell("a", 8), shared_cell("a", 8, "mem-path=/huge/named")}) {
        CAPTURE(line);
        const plan::BackendPlan item = host.plan(line).backends.at(0);
        CHECK((item.in_background && item.is_in_place()));
    }
}

TEST_CASE("one backend in the foreground does not hold back another") {
    const plan::Plan plan = background_host({4, 16, 16})
                                .plan(cell("a", 20, "policy=bind,host-nodes=0-1") +
                                      cell("b", 8, "policy=bind,host-nodes=2"));
    CHECK_FALSE(plan.backends.at(0).in_background);
    CHECK(plan.backends.at(1).in_background);
}

TEST_CASE("a guest that does not fit is refused as in a cold start") {
    Scenario host = background_host({4, 16});
    const std::string line = cell("a", 8, "policy=bind,host-nodes=0");
    const plan::Plan plan = host.plan(line);
    host.settings.background_fill = false;
    REQUIRE(plan.problems.size() == 1);
    CHECK(plan.problems.at(0).line() == host.plan(line).problems.at(0).line());
    CHECK_FALSE(plan.fills_in_background());
}

TEST_CASE("a background fill keeps off dedicated CPUs while the host has others") {
    Scenario host = background_host({16, 16});
    const std::string line = cell("a", 8, "policy=bind,host-nodes=1");
    CHECK(host.plan(line).crews.at(1).cpus == IdSet{2, 3});
    host.settings.pin = plan::PinMode::list;
    host.settings.pin_list = {2};
    CHECK(host.plan(line).crews.at(1).cpus == IdSet{3});
    host.facts.claimed_cpus = {3};
    CHECK(host.plan(line).crews.at(1).cpus == IdSet{0, 1});
    host.facts.claimed_cpus = {0, 1, 3};
    CHECK(host.plan(line).crews.at(1).cpus == IdSet{2, 3});
}
