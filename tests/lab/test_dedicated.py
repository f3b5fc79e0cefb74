"""Two nodes of two cores with two threads: CPUs 0-3 and 4-7. The pools start empty."""
import json

from harness import eventually
from labs import cell, shared_cell

LAB = {"shape": "duo"}
POOLS = {}
EXPERT = "--hugepages 2M --grow-pool --host-nodes auto --pin one-to-one"
PINNED = "--grow-pool --pin one-to-one"


def test_guest_siblings_get_host_siblings(lab):
    lab.start("-m 64 -smp 4,threads=2" + cell("a", 64, "bind 1"), PINNED)
    assert lab.settled_masks() == [{4}, {5}, {6}, {7}]


def test_whole_cores_come_first_and_other_threads_keep_off_them(lab):
    lab.start("-m 64 -smp 3 -object iothread,id=io" + cell("a", 64, "bind 1"), PINNED)
    assert lab.settled_masks() == [{4}, {6}, {5}]
    assert {name: cpus for name, cpus in lab.threads() if name in ("IO io", "qemu-system-x86")} == {
        "IO io": {7},
        "qemu-system-x86": {7},
    }


def test_an_operators_list_is_followed_in_order(lab):
    lab.start("-m 64 -smp 3", "--pin 6,1,3")
    assert lab.settled_masks() == [{6}, {1}, {3}]


def test_two_at_once_share_no_cpu_and_a_killed_guests_come_free(lab):
    args = "-m 64 -smp 2,threads=2" + cell("a", 64, "bind 0")
    lab.sh(f"{lab.command(args, PINNED, 'a')} & {lab.command(args, PINNED, 'b')} & wait")
    first, second = lab.settled_masks("a"), lab.settled_masks("b")
    assert sorted(map(min, first + second)) == [0, 1, 2, 3]

    lab.forget_zeroings()
    status, said = lab.run(lab.command(args, PINNED, "c"))
    assert status == 125 and "needs 2 CPUs on node 0, but 0 are free" in said
    assert lab.zeroings() == []

    lab.stop("a")
    lab.start(args, PINNED, "c")
    assert lab.settled_masks("c") == first


def test_others_keep_off_dedicated_cpus(lab):
    lab.start("-m 64 -smp 2,threads=2" + cell("a", 64, "bind 1"), PINNED, "a")
    lab.start("-m 128" + cell("a", 128, "bind 1"), "--grow-pool", "b")
    assert lab.zeroed_by()[1][0] <= {6, 7}
    assert lab.settled_masks("b") == [{6, 7}]


def test_hot_plugged_vcpus_are_pinned_beside_their_siblings(lab):
    lab.sh("rm -f monitor.*; mkfifo monitor.in monitor.out")
    lab.start(
        "-m 64 -smp 1,maxcpus=4,cores=2,threads=2 -monitor pipe:monitor" + cell("a", 64, "bind 1"),
        PINNED,
    )
    eventually(lab.masks, [{4}])
    for core, thread, masks in ((0, 1, [{4}, {5}]), (1, 0, [{4}, {5}, {6}])):
        lab.sh(
            f"echo device_add qemu64-x86_64-cpu,socket-id=0,core-id={core},thread-id={thread}"
            " >monitor.in"
        )
        eventually(lab.masks, masks)


def test_the_expert_line_on_an_empty_pool(lab):
    lab.start("-m 1G -smp 2", EXPERT)
    [pages] = lab.pages()
    [(node, count)] = pages.items()
    assert count == 512 and lab.pools() == pages
    assert lab.settled_masks() == ([{4}, {6}] if node else [{2}, {0}])  # CPU 0 goes last
    lab.stop()
    eventually(lab.pools, {})


def test_four_overlapping_guests_leave_the_pools_as_they_were(lab):
    lab.set_pools({1: 5})
    lab.sh(" & ".join(lab.command("-m 128 -smp 2", EXPERT, name) for name in "abcd") + " & wait")
    homes = {name: lab.pages(name) for name in "abcd"}
    masks = {name: set().union(*lab.settled_masks(name)) for name in "abcd"}
    assert set().union(*masks.values()) == set(range(8))
    assert all(homes[name] == [{min(masks[name]) // 4: 64}] for name in "abcd")
    for name in "cadb":
        assert lab.pools("surplus") == {}
        lab.stop(name)
    eventually(lab.pools, {1: 5})


def test_auto_gives_each_guest_node_a_host_node(lab):
    lab.set_pools({0: 40, 1: 40})
    lab.start("-m 128 -smp 2,sockets=2" + cell("a", 64) + cell("b", 64), "--host-nodes auto")
    assert sorted(lab.pages(), key=min) == [{0: 32}, {1: 32}]
    assert lab.settled_masks() == [{0, 1, 2, 3}, {4, 5, 6, 7}]


def test_auto_prefers_the_node_of_a_passed_through_device(lab):
    lab.set_pools({0: 50, 1: 40})
    lab.sh(
        "echo 1 >/sys/bus/pci/devices/0000:00:01.1/numa_node; qemu-prealloc "
        "--host-nodes auto true -device vfio-pci,host=00:01.1" + shared_cell("a", 64)
    )
    assert list(lab.zeroed_by()) == [1]


def test_growth_that_falls_short_is_undone(lab):
    # The launcher is made to believe in memory that is not there, so the kernel has to refuse.
    meminfo = "/sys/devices/system/node/node1/meminfo"
    status, said = lab.run(
        f"""sed 's/MemFree:.*/MemFree: 99999999 kB/' {meminfo} >meminfo
        mount --bind meminfo {meminfo}
        qemu-prealloc --grow-pool true {cell("a", 16, "bind 0")} {cell("b", 2048, "bind 1")}
        status=$?; umount {meminfo}; exit $status"""
    )
    assert status == 125 and "the kernel found only" in said
    assert lab.pools() == {}


def test_growth_without_root_is_refused_with_the_reason(lab):
    status, said = lab.run(
        "echo 'u:x:9:9::/:/bin/sh' >/etc/passwd; su u -c "
        f"'/bin/qemu-prealloc --grow-pool /.busybox/true {cell('a', 16)}'"
    )
    assert status == 125 and "only root may write" in said


def test_bench_memory_covers_every_pair_of_nodes(lab):
    report = json.loads(lab.sh("qemu-prealloc bench memory --json --size 8M --runs 1"))
    assert [(pair["cpu_node"], pair["memory_node"]) for pair in report["pairs"]] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    ]
    assert {(cpu // 4, node) for cpu, node, _ in lab.zeroings()} == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert lab.pools() == {}
