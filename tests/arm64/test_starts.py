"""Cold, background and warm starts of a `virt` guest, on each kernel's own hugepage sizes."""
import re

import pytest
from arm_lab import GIB, KIB, MIB, guest
from harness import eventually, warnings_in
from labs import cell, in_cgroup


def pages_of(size):
    return max(1, 16 * MIB // size)


@pytest.fixture
def two_sizes(lab):
    """A guest with two guest nodes on each node, one of each size, and the pages that it needs."""
    small, large = [size for size in lab.kernel.sizes if size < GIB][-2:]
    pages = {(size, node): pages_of(size) for size in (small, large) for node in (0, 1)}
    lab.set_pools(pages)
    cells = [(size, count, f"bind {node}") for (size, node), count in pages.items()]
    return guest(*cells, smp="4,sockets=4"), pages


def by_node(pages):
    return {node: sum(n for (_, at), n in pages.items() if at == node) for node in (0, 1)}


def test_the_kernel_has_the_sizes_that_the_other_tests_expect(lab):
    assert lab.sh("uname -m") == "aarch64\n" and lab.nodes == [0, 1]
    base = lab.sh("grep -m 1 KernelPageSize /proc/self/smaps").split()[1]
    default = lab.sh("grep Hugepagesize /proc/meminfo").split()[1]
    sizes = lab.sh("ls /sys/kernel/mm/hugepages | tr -dc '0-9\\n' | sort -n").split()
    assert (int(base) * KIB, int(default) * KIB, [int(kib) * KIB for kib in sizes]) == lab.kernel


def test_two_sizes_are_filled_on_both_nodes_and_the_vcpus_pinned(lab, two_sizes):
    args, pages = two_sizes
    assert warnings_in(lab.start(args, "--pin one-to-one")) == []
    assert (lab.mapped(), lab.pools("free"), lab.filled_by_us()) == (pages, {}, 4)
    assert lab.zeroed_locally() == by_node(pages)
    assert lab.settled_masks() == [{1}, {2}, {0}, {3}]  # CPU 0 goes last


def test_by_default_a_vcpu_may_use_its_whole_node(lab, two_sizes):
    lab.start(two_sizes[0])
    assert lab.settled_masks() == [{0, 1}, {2, 3}] * 2


def test_a_background_start(lab, two_sizes):
    args, pages = two_sizes
    lab.start(args, "--background-fill")
    eventually(
        lambda: lab.ask("status --json")["guests"][0]["background_fill"]["state"], "full", 120
    )
    assert lab.pools("free") == {}
    assert lab.mapped() == pages and len(lab.zeroings()) == sum(pages.values())


def test_a_warm_start_zeroes_nothing(lab, two_sizes):
    args, pages = two_sizes
    for size in {size for size, _ in pages}:
        lab.sh(f"mkdir -p /mnt/{size}; mount -t hugetlbfs -o pagesize={size} none /mnt/{size}")
    args = re.sub(r"memfd(\S*)hugetlb=on,hugetlbsize=", r"file\1share=on,mem-path=/mnt/", args)
    lab.serve()
    lab.sh(f"qemu-prealloc warm qemu-system-aarch64 -M virt {args}")
    assert (lab.pools("free"), lab.zeroed_locally()) == ({}, by_node(pages))
    lab.start(args)
    assert (lab.mapped(), lab.zeroings()) == (pages, [])


def test_one_guest_has_every_size_at_once(lab):
    pages = {(size, node): pages_of(size) for size in lab.kernel.sizes for node in (0, 1)}
    lab.set_pools(pages)
    cells = [(size, 2 * pages_of(size), "interleave 0-1") for size in lab.kernel.sizes]
    assert warnings_in(lab.start(guest(*cells))) == []
    assert (lab.mapped(), lab.pools("free"), lab.filled_by_us()) == (pages, {}, len(cells))
    assert lab.zeroed_locally() == by_node(pages)


def test_every_size_is_grown_interleaved_and_given_back(lab):
    for size in lab.kernel.sizes:
        pages = {(size, node): pages_of(size) for node in (0, 1)}
        said = lab.start(guest((size, 2 * pages_of(size), "interleave 0-1")), "--grow-pool")
        assert warnings_in(said) == []
        assert (lab.mapped(), lab.pools(), lab.pools("surplus")) == (pages, pages, {})
        assert (lab.zeroed_locally(), lab.filled_by_us()) == (by_node(pages), 1)
        assert set(lab.sh("cat /sys/kernel/mm/hugepages/*/nr_overcommit_hugepages").split()) == {
            "0"
        }
        lab.stop()
        eventually(lab.pools, {})


def test_ordinary_ram_moves_to_the_smallest_size(lab):
    size = lab.kernel.sizes[0]
    lab.start("-m 32", f"--hugepages {size // KIB}K --grow-pool --host-nodes 1")
    assert lab.mapped() == {(size, 1): 32 * MIB // size}
    lab.stop()
    eventually(lab.pools, {})


def test_a_memfd_gets_transparent_huge_pages_on_its_node(lab):
    with lab.transparent_hugepages():
        said = lab.start("-m 128" + cell("m", 128, "bind 1", kind="memfd"))
    assert warnings_in(said) == []
    assert lab.mapped("memfd:memory-backend") == {
        (lab.kernel.base, 1): 128 * MIB // lab.kernel.base
    }
    huge_kib = lab.sh("grep ShmemPmdMapped /proc/$(cat g.pid)/smaps_rollup").split()[1]
    assert int(huge_kib) * KIB >= 0.95 * 128 * MIB


@pytest.mark.parametrize(
    "ram",
    [
        "-mem-path /dev/hugepages -mem-prealloc",
        "-object memory-backend-memfd,id=m,size={},hugetlb=on,prealloc=on -M memory-backend=m",
    ],
    ids=["mem-path", "memfd"],
)
def test_a_line_that_names_no_size_gets_the_kernels_default(lab, ram):
    size = lab.kernel.default
    pages = {(size, 1): pages_of(size)}
    lab.set_pools(pages)
    lab.start(f"-m {size * pages_of(size)}B " + ram.format(size * pages_of(size)))
    assert (lab.mapped(), lab.filled_by_us()) == (pages, 1)


def test_a_shortage_names_the_pool_and_its_remedy_works(lab):
    size = lab.kernel.sizes[0]
    args = guest((size, pages_of(size), "bind 1"))
    status, said = lab.run(lab.command(args))
    assert status == 125
    lab.sh(said.split("'")[1])
    lab.start(args)
    assert lab.mapped() == lab.pools() == {(size, 1): pages_of(size)}


def test_the_cgroup_limit_of_each_size_is_seen(lab):
    labels = {64 * KIB: "64KB", 2 * MIB: "2MB", 32 * MIB: "32MB", GIB: "1GB"}
    for size in lab.kernel.sizes:
        lab.set_pools({(size, 1): pages_of(size)})
        limit = f"hugetlb.{labels[size]}.max"
        command = lab.command(guest((size, pages_of(size), "bind 1")))
        status, said = lab.run(in_cgroup(labels[size], f"{limit}=0") + command)
        assert status == 125 and limit in said
