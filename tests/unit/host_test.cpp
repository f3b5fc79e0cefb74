#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/fill/mapping.hpp"
#include "prealloc/host.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

const std::string cpus_at = "/sys/devices/system/cpu/";
const std::string nodes_at = "/sys/devices/system/node/";

void write_sparse_host(const TestTree& tree) {
    using namespace std::string_literals;
    tree.file(cpus_at + "online", "0-2,4\n\0"s);
    tree.file(cpus_at + "isolated", "\n");
    tree.file(nodes_at + "node2/cpulist", "0-3\n");
    tree.file(nodes_at + "node2/distance", "10 30 17\n");
    tree.file(nodes_at + "node8/cpulist", "4\n");
    tree.file(nodes_at + "node8/distance", "30 10 20\n");
    tree.file(nodes_at + "node33/cpulist", "\n");
    tree.file(nodes_at + "node33/distance", "17 20 10\n");
    tree.file(nodes_at + "has_memory", "2,33\n");
    tree.file(nodes_at + "node33/hugepages/hugepages-2048kB/free_hugepages", "7\n");
}

} // namespace

TEST_CASE("id lists are read and written as the kernel does") {
    CHECK(IdSet::parse("8,0-2,4095\n")->to_string() == "0-2,8,4095");
    CHECK(IdSet::from_mask(IdSet{0, 63, 64, 4095}.to_mask()) == IdSet{0, 63, 64, 4095});
    CHECK(*prealloc::parse_id_list("3,0-1,3") == std::vector<int>{3, 0, 1, 3});
    for (const char* bad : {"3-1", "a", "1-", "-1", "0-99999999999", "1 2"}) {
        CHECK_FALSE(IdSet::parse(bad));
    }
}

TEST_CASE("sizes are read as people type them") {
    for (const char* text : {"2M", "2MiB", "2 MB", "2m", " 2048kB ", "2097152"}) {
        CHECK(prealloc::parse_size(text) == 2 * MiB);
    }
    CHECK(prealloc::parse_size("1.5G") == 1536 * MiB);
    for (const char* bad : {"", "M", "2X", "-2M", "2MM", "1,5G", "99999999E"}) {
        CHECK_FALSE(prealloc::parse_size(bad));
    }
    CHECK(prealloc::format_size(1536 * MiB) == "1.5 GiB");
}

TEST_CASE("a host with sparse ids, offline CPUs and odd nodes is read right") {
    const TestTree tree;
    write_sparse_host(tree);
    const prealloc::Host host = prealloc::read_host(tree.root());
    CHECK(host.node_ids() == IdSet{2, 8, 33});
    CHECK(host.nodes.at(2).cpus == IdSet{0, 1, 2});
    CHECK(host.distance(2, 33) == 17);
    CHECK(host.by_distance({33}, host.node_ids()) == std::vector<int>{33, 2, 8});
    CHECK(host.self.allowed_nodes == IdSet{2, 33});
    CHECK(host.pools.at(small_page).free() == 7);

    tree.file("/proc/self/status", "Cpus_allowed_list:\t1,4\nMems_allowed_list:\t33\n");
    CHECK(prealloc::read_host(tree.root()).self.allowed_cpus == IdSet{1, 4});
    CHECK(prealloc::read_host(tree.root()).self.allowed_nodes == IdSet{33});

    tree.file(nodes_at + "node33/hugepages/hugepages-2048kB/free_hugepages", "many\n");
    CHECK_THROWS_AS(prealloc::read_host(tree.root()), prealloc::Error);
}

TEST_CASE("a kernel without NUMA is one node") {
    const TestTree tree;
    tree.file(cpus_at + "online", "0-3\n");
    tree.file("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "9\n");
    const prealloc::Host host = prealloc::read_host(tree.root());
    CHECK(host.cpus_of({0}) == IdSet{0, 1, 2, 3});
    CHECK(host.pools.at(small_page).on(0).free == 9);
}

TEST_CASE("a copy of /sys tells its host's base page and default hugepage") {
    using prealloc::KiB;
    struct Kernel {
        std::uint64_t base_kib;
        std::vector<int> huge_kib;
        std::uint64_t default_size;
    };
    const auto kernel = GENERATE(Kernel{4, {64, 2048, 32768, 1048576}, 2 * MiB},
                                 Kernel{16, {2048, 32768, 1048576}, 32 * MiB},
                                 Kernel{64, {2048, 524288, 16777216}, 512 * MiB},
                                 Kernel{64, {2048, 1048576}, 2 * MiB}); // POWER's radix MMU
    const int pages_a_moment_later = GENERATE(900, 1000, 1100);
    const TestTree tree;
    tree.file(cpus_at + "online", "0\n");
    tree.file(nodes_at + "node0/meminfo", "Node 0 MemTotal: 999999 kB\nNode 0 MemFree:  " +
                                              std::to_string(1000 * kernel.base_kib) + " kB\n");
    tree.file(nodes_at + "node0/vmstat", "nr_free_pages " + std::to_string(pages_a_moment_later) +
                                             "\nnr_free_pages_blocks 1\n");
    for (const int kib : kernel.huge_kib) {
        tree.file(prealloc::pool_directory({kib * KiB, 0}) + "/free_hugepages", "0\n");
    }
    CHECK(prealloc::read_base_page_size(tree.root()) == kernel.base_kib * KiB);
    CHECK(prealloc::read_host(tree.root()).default_page_size == kernel.default_size);
}

TEST_CASE("a file tells the size of its hugepages, however large", "[kernel]") {
    for (const auto& [page_size, pool] : prealloc::read_pools({})) {
        const auto file = prealloc::create_huge_memfd(page_size, page_size);
        CHECK(prealloc::page_size_of(file.get()) == page_size);
    }
    CHECK(prealloc::page_size_of(-1) == 0);
}

TEST_CASE("a hugetlb limit above the process's own cgroup counts") {
    const TestTree tree;
    write_sparse_host(tree);
    tree.file("/proc/self/cgroup", "0::/machine.slice/vm\n");
    tree.file("/sys/fs/cgroup/machine.slice/vm/hugetlb.2MB.max", "max\n");
    tree.file("/sys/fs/cgroup/machine.slice/vm/hugetlb.2MB.rsvd.max", "9223372036854771712\n");
    tree.file("/sys/fs/cgroup/machine.slice/hugetlb.2MB.max", std::to_string(20 * MiB));
    tree.file("/sys/fs/cgroup/machine.slice/hugetlb.2MB.current", std::to_string(6 * MiB));
    const auto limits = prealloc::read_host(tree.root()).self.limits;
    REQUIRE(limits.size() == 1);
    CHECK(limits[0].free_pages() == 7);
}

TEST_CASE("only a core that is much slower counts as slow") {
    const TestTree tree;
    tree.file(cpus_at + "cpu0/cpufreq/cpuinfo_max_freq", "5000000");
    tree.file(cpus_at + "cpu1/cpufreq/cpuinfo_max_freq", "4800000");
    tree.file(cpus_at + "cpu2/cpufreq/cpuinfo_max_freq", "3500000");
    const auto cores = prealloc::read_cores(tree.root(), {0, 1, 2});
    CHECK(std::vector{cores[0].slow, cores[1].slow, cores[2].slow} ==
          std::vector{false, false, true});
}

TEST_CASE("a claimed CPU cannot be claimed again until its holder goes", "[kernel]") {
    const IdSet ours{60000, 60001, 60007}; // no real guest can have these
    prealloc::CpuClaims second;
    {
        prealloc::CpuClaims first;
        REQUIRE(first.try_claim(ours));
        CHECK(second.claimed_by_others().includes(ours));
        CHECK((first.claimed_by_others() & ours).empty());
        CHECK_FALSE(second.try_claim({60002, 60007}));
        CHECK_FALSE(first.claimed_by_others().contains(60002));
    }
    CHECK(second.try_claim({60002, 60007}));
}

TEST_CASE("a forked process does not inherit a mapping of guest memory", "[kernel]") {
    const prealloc::Descriptor file(::memfd_create("guest-ram", MFD_CLOEXEC));
    const prealloc::Mapping mapping(file.get(), small_page, small_page, false);
    const auto is_mapped = [] {
        return prealloc::contains(prealloc::Sysroot().text_or_empty("/proc/self/maps"),
                                  "guest-ram");
    };
    const pid_t child = ::fork();
    if (child == 0) {
        ::_exit(is_mapped() ? 1 : 0);
    }
    int status = 1;
    ::waitpid(child, &status, 0);
    CHECK(is_mapped());
    CHECK(status == 0);
}
