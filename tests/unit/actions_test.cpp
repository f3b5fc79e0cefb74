#include "catch.hpp"
#include "scenario.hpp"

#include "plan/model/plan.hpp"

using plan::Action;

namespace {

Scenario host_with_files() {
    Scenario host;
    host.node(0, 2, 100);
    auto& named = host.facts.paths["/huge/named"] = host.facts.paths["/huge"];
    named.kind = prealloc::PathFacts::Kind::new_file;
    auto& old = host.facts.paths["/huge/old"] = named;
    old.kind = prealloc::PathFacts::Kind::file;

    host.facts.paths["/disk"].kind = prealloc::PathFacts::Kind::directory;
    auto& in_memory = host.facts.paths["/dev/shm/named"];
    in_memory.kind = prealloc::PathFacts::Kind::file;
    in_memory.is_on_tmpfs = true;
    return host;
}

std::string line_of(const plan::Plan& plan) {
    return prealloc::join({plan.argv.begin() + 1, plan.argv.end()}, " ");
}

} // namespace

TEST_CASE("what must be left reaches QEMU unchanged, with the reason") {
    const std::string file = "-object memory-backend-file,id=m,size=4M,mem-path=/huge";
    const std::string used = " -M memory-backend=m";
    const std::vector<std::pair<std::string, std::string>> cases{
        {file + ",prealloc=off -mem-prealloc" + used, "prealloc=off"},
        {file + ",reserve=off" + used, "reserve=off"},
        {file + ",pmem=on" + used, "pmem"},
        {file + ",readonly=on" + used, "readonly"},
        {file + ",offset=2M" + used, "offset"},
        {file + ",size=3M" + used, "multiple"},
        {file + "/old" + used, "share=off"},
        {file, "nothing uses it"},
        {file + " -device virtio-mem-pci,memdev=m", "virtio-mem"},
        {file + " -device {'driver':'nvdimm','memdev':'m'}", "nvdimm"},
        {file + " -device ivshmem-plain,memdev=m", "ivshmem"},
        {"-object memory-backend-epc,id=m,size=4M,prealloc=on", "SGX"},
        {file + used + ",confidential-guest-support=sev0", "confidential"},
        {file + used + ",aux-ram-share=on", "CPR"},
        {file + used + " -incoming defer -incoming {'channel-type':'cpr'}", "CPR"},
        {file + used + " -incoming cpr,addr.transport=socket", "CPR"},
        {"-M virt -m 4M -mem-path /huge", "name for its RAM"},
        {"-m 4M -mem-path /disk -mem-prealloc", "a file on a disk"},
        {"-m 4M", "no preallocation"}};
    for (const auto& [line, reason] : cases) {
        const plan::Plan plan = host_with_files().plan(line);
        CHECK(plan.backends.at(0).action == Action::leave);
        CHECK_SAYS(plan.backends.at(0).reason, reason);
        CHECK(line_of(plan) == line);
    }
}

TEST_CASE("only a shared file on hugetlbfs is filled before QEMU, and no backend changes kind") {
    using plan::Method;
    const std::vector<std::pair<std::string, Method>> cases{
        {"file,mem-path=/huge,share=on", Method::handover},
        {"file,mem-path=/huge/named,share=on", Method::in_place},
        {"file,mem-path=/huge", Method::in_place},
        {"file,mem-path=/dev/shm/named,share=on", Method::in_place},
        {"memfd,hugetlb=on", Method::in_place},
        {"memfd,hugetlb=on,share=off", Method::in_place},
        {"memfd", Method::in_place},
        {"ram", Method::in_place}};
    for (const auto& [backend, method] : cases) {
        CAPTURE(backend);
        const std::string line =
            "-M memory-backend=m -object memory-backend-" + backend + ",id=m,size=4M,prealloc=on";
        const plan::Plan plan = host_with_files().plan(line);
        CHECK(plan.backends.at(0).method == method);
        qemu::Argv without_monitor = plan.argv;
        without_monitor.resize(argv_of(line).size());
        const qemu::Backend told = qemu::read_guest(without_monitor).backends.at(0);
        CHECK(told.type == plan.backends.at(0).backend.type);
        CHECK(told.share == plan.backends.at(0).backend.share);
        CHECK(told.prealloc == (method != Method::in_place));
    }
}

TEST_CASE("where QEMU cannot be held it preallocates, and the reason is given") {
    Scenario host = host_with_files();
    host.facts.restrictions.why_untraceable = "a policy forbids it";
    const plan::Plan plan = host.plan(cell("a", 2) + shared_cell("b", 2));
    CHECK(plan.backends.at(0).action == Action::delegate);
    CHECK(plan.backends.at(0).reason == "a policy forbids it");
    CHECK(plan.backends.at(1).is_handed_over());
    CHECK_FALSE(prealloc::contains(line_of(plan), "prealloc=off"));
    for (const std::string more : {" -preconfig", " -icount shift=0,rr=record,rrfile=log"}) {
        CHECK(host_with_files().plan(cell("a", 2) + more).backends.at(0).action ==
              Action::delegate);
    }
}

TEST_CASE("delegation adds threads, and a context only where that is safe") {
    const std::string ram =
        "-M memory-backend=m -object memory-backend-ram,id=m,size=1G,prealloc=on";
    const std::string bound = ram + ",host-nodes=1,policy=bind";
    Scenario host;
    host.settings.pin = plan::PinMode::none;
    host.settings.handover = false;
    host.facts.restrictions.may_close_descriptors = true; // so that no monitor is added
    host.node(0, 2, 0);
    CHECK(line_of(host.plan(ram)) == ram + ",prealloc-threads=2");
    CHECK(line_of(host.plan(ram + ",prealloc-threads=7")) == ram + ",prealloc-threads=7");
    host.node(1, 3, 0);
    CHECK(
        line_of(host.plan(bound)) ==
        "-object thread-context,id=qemu-prealloc-m,cpu-affinity=2,cpu-affinity=3,cpu-affinity=4 " +
            bound + ",prealloc-threads=3,prealloc-context=qemu-prealloc-m");
    CHECK(line_of(host.plan(bound + " -daemonize")) == bound + ",prealloc-threads=3 -daemonize");
    host.facts.features.thread_contexts = false;
    CHECK(line_of(host.plan(bound)) == bound + ",prealloc-threads=3");
    host.facts.features.modern_backends = false;
    CHECK(line_of(host.plan(bound)) == bound);
}

TEST_CASE("--hugepages moves ordinary RAM and keeps its block's name") {
    Scenario host = host_with_files();
    host.settings.hugepages = small_page;
    CHECK_SAYS(line_of(host.plan("-m 8M")),
               "-m 8M -object memory-backend-memfd,id=pc.ram,size=8388608,"
               "x-use-canonical-path-for-ramblock-id=off,hugetlb=on,hugetlbsize=2097152,share=off");
    CHECK_SAYS(host.plan("-m 9M").problems.at(0), "not a multiple of 2 MiB");
    CHECK_SAYS(host.plan("-m 1G").problems.at(0), "needs 512 pages");
    CHECK_SAYS(host.plan("-M virt -m 8M").problems.at(0), "-machine memory-backend=");
    CHECK_SAYS(host.plan("-m 8M -mem-path /dev/shm/named").warnings.at(0),
               "stays on ordinary pages");
    host.settings.handover = false;
    CHECK_SAYS(line_of(host.plan("-m 8M")), "hugetlb=on,hugetlbsize=2097152,share=off,prealloc=on");
    host.settings.hugepages = 4 * MiB;
    CHECK_SAYS(host.plan("-m 8M").problems.at(0), "no hugepages of 4 MiB; choose 2 MiB");
}

TEST_CASE("a large handed-over backend is mapped by a thread per CPU, unless the line says") {
    Scenario host;
    host.node(0, 4, 10000);
    CHECK_SAYS(line_of(host.plan(shared_cell("a", 9000))), "prealloc-threads=4");
    for (const auto& line : {shared_cell("a", 100), "-smp 4" + shared_cell("a", 9000),
                             shared_cell("a", 9000, "prealloc-threads=1")}) {
        CHECK_FALSE(prealloc::contains(line_of(host.plan(line)), "prealloc-threads=4"));
    }
}

TEST_CASE("a backend is a fallback if tracing was tried in vain, and not if it is ruled out") {
    Scenario host = host_with_files();
    host.facts.restrictions.why_untraceable = "a new kind of error";
    CHECK_FALSE(host.plan(cell("a", 2)).backends.at(0).is_fallback);
    host.facts.restrictions.has_failed_to_trace = true;
    const plan::Plan plan = host.plan(cell("a", 2) + shared_cell("b", 2));
    CHECK(plan.backends.at(0).is_fallback);
    CHECK_FALSE(plan.backends.at(1).is_fallback);
}

TEST_CASE("a start is timed unless the monitor for that could stop it") {
    Scenario host = host_with_files();
    host.settings.handover = false;
    CHECK(host.plan(cell("a", 2)).is_timed);
    CHECK_FALSE(host.plan("-m 64").is_timed);
    CHECK_FALSE(host.plan(cell("a", 2) + " -preconfig").is_timed);
    host.facts.restrictions.may_close_descriptors = true;
    CHECK(host.plan(cell("a", 2)).monitor_fd == -1);
    CHECK(host.plan(cell("a", 2) + " -chardev socket,id=c,fd=9").is_timed);
}
