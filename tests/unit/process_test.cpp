#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/system/process.hpp"

TEST_CASE("a process's name is never taken for a field of its status") {
    const TestTree tree;
    tree.file("/proc/7/status", "Name:\tq Threads: 1\nState:\tt (tracing "
                                "stop)\nUid:\t5\t6\t6\t6\nVmSize:\t  8 kB\nThreads:\t3\n");
    const prealloc::ProcessStatus status("/proc/7", tree.root());
    CHECK(status.number("Threads") == 3);
    CHECK(status.bytes("VmSize") == 8192);
    CHECK(status.numbers("Uid") == std::vector<std::uint64_t>{5, 6, 6, 6});
    CHECK(status.text("Name") == "q Threads: 1");
    CHECK_FALSE(prealloc::ProcessStatus("/proc/8", tree.root()).exists());
}

TEST_CASE("a mapped file's name is never taken for a field of its mapping") {
    const TestTree tree;
    tree.file("/proc/7/smaps", "1000-3000 rw-s 0 00:01 9 /a AnonHugePages: 4 kB VmFlags: "
                               "ht\nShmemPmdMapped:  8 kB\nVmFlags: rd wr dc\n");
    tree.file("/proc/7/numa_maps",
              "1000 default file=/a\\040huge\\040N3\\0759 N1=2 kernelpagesize_kB=4\n");
    const auto range = prealloc::read_mapped_ranges("/proc/7", tree.root()).at(0x1000);
    CHECK((range.size == 0x2000 && range.is_ram_block && !range.is_hugetlb));
    CHECK(range.transparent_huge_bytes == 8192);
    const auto pages = prealloc::read_present_pages("/proc/7", tree.root()).at(0x1000);
    CHECK((pages.by_node == PageCounts{{1, 2}} && pages.page_size == 4096 && !pages.is_hugetlb));
}
