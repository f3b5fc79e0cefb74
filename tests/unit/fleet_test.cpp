#include "catch.hpp"
#include "ctl/plan/fleet.hpp"
#include "libvirt/limits.hpp"
#include "scenario.hpp"

namespace {

ctl::Fleet fleet_of(Scenario scenario, const std::vector<std::string>& lines) {
    scenario.facts.count_memory(scenario.stock);
    std::vector<qemu::Guest> guests;
    guests.reserve(lines.size());
    std::vector<plan::Inputs> inputs;
    for (const std::string& line : lines) {
        guests.push_back(qemu::read_guest(argv_of("-S -chardev socket,id=charmonitor " + line)));
        inputs.push_back({guests.back(), scenario.facts, scenario.settings});
    }
    return ctl::plan_fleet(inputs, scenario.facts.ledger);
}

std::string bound_to(int node, std::uint64_t pages) {
    return cell("m", pages, "policy=bind,host-nodes=" + std::to_string(node));
}

std::vector<bool> starts_of(const ctl::Fleet& fleet) {
    std::vector<bool> starts;
    starts.reserve(fleet.admissions.size());
    for (const auto& admission : fleet.admissions) {
        starts.push_back(admission.starts());
    }
    return starts;
}

} // namespace

TEST_CASE("guests draw pages by node, and one that fails takes none") {
    Scenario host;
    host.node(0, 2, 100).node(1, 2, 100);
    const auto fleet =
        fleet_of(host, {bound_to(0, 60), bound_to(0, 60), bound_to(0, 40), bound_to(1, 90)});
    CHECK(starts_of(fleet) == std::vector{true, false, true, true});
    REQUIRE(fleet.pools.size() == 2);
    CHECK(fleet.pools[0].wanted == 160);
    CHECK(fleet.pools[0].missing == 60);
    CHECK(fleet.pools[1].missing == 0);
    CHECK(ctl::boot_parameters(fleet.pools) == "hugepagesz=2M hugepages=0:160,1:100");
}

TEST_CASE("the pool sizes that are advised hold every guest, bound or not") {
    std::uint64_t state = 1;
    const auto next = [&](std::uint64_t below) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        return (state >> 33U) % below;
    };
    for (int round = 0; round < 100; ++round) {
        Scenario host;
        host.node(0, 2, next(100)).node(1, 2, next(100)).node(2, 2, next(100));
        std::vector<std::string> lines;
        for (int guest = 0; guest < 8; ++guest) {
            const auto pages = 1 + next(80);
            lines.push_back(next(2) == 0 ? cell("m", pages)
                                         : bound_to(static_cast<int>(next(3)), pages));
        }
        for (const auto& balance : fleet_of(host, lines).pools) {
            host.pool().nodes[balance.pool.node].total += balance.missing;
            host.pool().nodes[balance.pool.node].free += balance.missing;
        }
        CHECK(starts_of(fleet_of(host, lines)) == std::vector(lines.size(), true));
    }
}

TEST_CASE("stock is counted once, and a guest that grows the pool is not short") {
    Scenario host;
    host.node(0, 2, 10);
    host.stock.kept[{small_page, 0}] = 50;
    const std::vector lines{bound_to(0, 60), bound_to(0, 1)};
    CHECK(starts_of(fleet_of(host, lines)) == std::vector{true, false});
    host.settings.grow_pool = true;
    const auto fleet = fleet_of(host, lines);
    CHECK(starts_of(fleet) == std::vector{true, true});
    CHECK(fleet.pools.at(0).missing == 0);
}

TEST_CASE("guests draw dedicated CPUs by node") {
    Scenario host;
    host.node(0, 4, 100).node(1, 4, 100);
    host.settings.pin = plan::PinMode::one_to_one;
    const std::string three = "-smp 3 ";
    const auto fleet = fleet_of(host, {three + bound_to(1, 1), three + bound_to(1, 1),
                                       three + bound_to(1, 1), three + bound_to(0, 1)});
    CHECK(fleet.admissions[1].starts());
    CHECK(fleet.admissions[1].unpinned_vcpus == IdSet{0, 1, 2});
    CHECK(fleet.admissions[3].dedicated_cpus == IdSet{1, 2, 3});
    REQUIRE(fleet.cpu_shortages.size() == 1);
    CHECK(fleet.cpu_shortages[0].nodes == IdSet{1});
    CHECK(fleet.cpu_shortages[0].missing == 5);
}

TEST_CASE("a domain's tuning becomes its limits") {
    libvirt::Start start;
    start.vcpu_cpus = "0-3, ^2";
    start.vcpu_pins[1] = "7";
    start.memory_nodes = "1";
    start.memory_mode = "restrictive";
    const plan::DomainLimits limits = libvirt::limits_of(start);
    CHECK(limits.cpus_of_vcpu(0) == IdSet{0, 1, 3});
    CHECK(limits.cpus_of_vcpu(1) == IdSet{7});
    CHECK(limits.nodes == IdSet{1});
    start.memory_mode = "interleave";
    CHECK(libvirt::limits_of(start).nodes.empty());
    CHECK(libvirt::limits_of(start).policy.mode == prealloc::Policy::interleave);
}
