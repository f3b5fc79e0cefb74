#include "catch.hpp"
#include "scenario.hpp"

#include "plan/model/plan.hpp"

namespace {

const std::string locked = " -overcommit mem-lock=on";

Scenario two_nodes() {
    Scenario host;
    host.node(0, 2, 10).node(1, 2, 10);
    host.facts.paths["/dev/shm"].kind = prealloc::PathFacts::Kind::directory;
    host.facts.paths["/dev/shm"].is_on_tmpfs = true;
    return host;
}

} // namespace

TEST_CASE("mem-lock implies no preallocation that could stop the guest") {
    Scenario host = two_nodes();
    CHECK(host.plan("-m 64" + locked).backends.at(0).action == plan::Action::fill);
    CHECK_FALSE(host.plan("-m 64 -mem-path /dev/shm" + locked).backends.at(0).must_fit());
    host.settings.handover = false; // QEMU's own would fail on a full tmpfs
    for (const std::string line : {"-m 64 -mem-path /dev/shm", "-m 64 -preconfig"}) {
        CHECK(host.plan(line + locked).argv == argv_of(line + locked));
    }
}

TEST_CASE("RAM that is resident despite prealloc=off is held against the limits") {
    Scenario host = two_nodes();
    host.facts.memory_limits = {{"/memory.max", 32 * MiB, 0}};
    const std::string line =
        "-M memory-backend=m -object memory-backend-ram,id=m,size=64M,prealloc=off";
    CHECK(host.plan(line).warnings.empty());
    CHECK(host.plan(line + locked).warnings.at(0).kind == plan::Kind::memory_limit_short);
}

TEST_CASE("unbound ordinary RAM is zeroed next to its guest node, or its device") {
    Scenario host = two_nodes();
    const auto node_of_last = [&](const std::string& line) {
        const auto extents = host.plan(line).backends.back().extents;
        return extents.size() == 1 ? extents.front().node : -1;
    };
    CHECK(node_of_last("-mem-prealloc -M memory-backend=m -object "
                       "memory-backend-ram,id=m,size=64M,host-nodes=1,policy=bind"
                       " -object memory-backend-ram,id=d,size=64M -device pc-dimm,memdev=d") == 1);
    host.facts.devices = {{"gpu", {1}}};
    CHECK(node_of_last("-m 64 -device vfio-pci,host=81:0.0") == 1);
}

TEST_CASE("a node without CPUs gets only what the others cannot hold") {
    Scenario host = two_nodes();
    host.node(2, 0, 100).distance(0, 2, 40).distance(1, 2, 40);
    host.settings.pin = plan::PinMode::one_to_one;
    CHECK(host.plan(cell("a", 25)).backends.at(0).shares == PageCounts{{0, 10}, {1, 10}, {2, 5}});
    host.settings.auto_nodes = true;
    CHECK(host.plan(cell("a", 15)).backends.at(0).binding.nodes == IdSet{0, 1});
}

TEST_CASE("a warning follows what the line means, and not words in it") {
    Scenario host = two_nodes();
    host.facts.paths["/dev/shm/hugedb"] = host.facts.paths["/mnt/my-hugepages"] =
        host.facts.paths["/dev/shm"];
    CHECK(host.plan("-m 8 -netdev tap,id=n,ifname=vhost-user0").warnings.empty());
    CHECK(host.plan("-m 8 -nic vhost-user,chardev=c").warnings.size() == 1);
    CHECK(host.plan("-m 8 -mem-path /dev/shm/hugedb").warnings.empty());
    CHECK(host.plan("-m 8 -mem-path /mnt/my-hugepages").warnings.size() == 1);
    host.settings.hugepages = small_page;
    const std::string balloon =
        "-m 8 -device virtio-balloon-pci -global virtio-balloon-device.free-page-reporting=";
    CHECK(host.plan(balloon + "off").warnings.empty());
    CHECK(host.plan(balloon + "on").warnings.size() == 1);
}

TEST_CASE("a default RAM size that depends on QEMU's release is not guessed") {
    CHECK(qemu::read_guest({"qemu-system-loongarch64", "-mem-prealloc"}).backends.empty());
}

TEST_CASE("a domain that is pinned to no online CPU will not start") {
    Scenario host = two_nodes();
    host.settings.domain.emplace().vcpu_pins[0] = {3, 40};
    CHECK(host.plan("-m 8").problems.empty());
    host.settings.domain->vcpu_pins[0] = {40};
    CHECK_SAYS(host.plan("-m 8").problems.at(0), "pinned to CPU 40");
}
