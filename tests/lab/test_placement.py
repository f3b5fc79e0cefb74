"""Four nodes; node n has CPUs 2n and 2n+1."""
import json
from collections import Counter

import pytest
from harness import eventually
from labs import cell, in_cgroup, shared_cell

pytestmark = pytest.mark.main_job

LAB = {"shape": "quad"}
POOLS = {0: 64, 1: 64, 2: 64, 3: 64}


def cpus_of(*nodes):
    return {cpu for node in nodes for cpu in (2 * node, 2 * node + 1)}


def remote_zeroings(lab):
    return sum(cpu // 2 != node for cpu, node, _ in lab.zeroings())


@pytest.mark.parametrize(
    "front, binding, mib, pages, home",
    [
        ("", "bind 2", 64, {2: 32}, [2]),
        ("", "bind 1-3", 96, {1: 16, 2: 16, 3: 16}, [1, 2, 3]),
        ("", "preferred 3", 64, {3: 32}, [3]),
        ("", "preferred 3", 160, {3: 64, 0: 16}, [3]),
        ("", "", 64, {0: 32}, [0, 1, 2, 3]),
        ("", "", 192, {0: 48, 1: 48}, [0, 1, 2, 3]),
        ("numactl --membind=1", "", 64, {1: 32}, [1]),
        ("numactl --interleave=1,3", "", 64, {1: 16, 3: 16}, [1, 3]),
        ("numactl --preferred=2", "", 64, {2: 32}, [2]),
        ("numactl --cpunodebind=3", "", 64, {3: 32}, [3]),
        ("taskset -c 0", "bind 2", 64, {2: 32}, None),
    ],
)
@pytest.mark.parametrize("kind", [cell, shared_cell], ids=["in-place", "handed-over"])
def test_pages_land_by_policy_and_are_zeroed_locally(lab, kind, front, binding, mib, pages, home):
    said = lab.start(f"-m {mib}" + kind("a", mib, binding), front=front)
    assert lab.pages() == [pages]
    assert (len(lab.zeroings()), remote_zeroings(lab)) == (mib // 2, 0)
    assert ("is short" in said) == (mib == 160)
    assert lab.settled_masks() == [cpus_of(*home) if home else {0}]


def test_interleave_is_the_kernels_pattern_without_its_remote_zeroing(lab):
    args = "-m 256" + cell("a", 256, "interleave 0-3")
    remote = []
    for options in (None, ""):
        lab.start(args, options, front="taskset -c 0")
        by_address = sorted(lab.zeroings(), key=lambda event: event[2])
        assert [node for _, node, _ in by_address] == [0, 1, 2, 3] * 32
        remote.append(remote_zeroings(lab))
        lab.stop()
    assert remote == [96, 0]


@pytest.mark.parametrize(
    "binding, pages",
    [
        ("bind 2", {2: 48}),
        ("bind 1-3", {1: 16, 2: 16, 3: 16}),
        ("interleave 0-3", {0: 12, 1: 12, 2: 12, 3: 12}),
    ],
)
def test_ordinary_ram_is_zeroed_locally(lab, binding, pages):
    with lab.transparent_hugepages():
        lab.start("-m 96" + cell("a", 96, binding, kind="ram"), front="taskset -c 0")
    events = lab.zeroings_of_ram(96)
    assert Counter(event.node for event in events) == pages
    assert all(event.cpu // 2 == event.node for event in events)


def test_an_unbound_guests_nodes_go_whole_to_host_nodes_of_their_own(lab):
    with lab.transparent_hugepages():
        lab.start("-m 80 -smp 2" + cell("a", 32, kind="ram") + cell("b", 48, kind="ram"))
    [first], [second] = ({event.node for event in lab.zeroings_of_ram(mib)} for mib in (32, 48))
    assert first != second and remote_zeroings(lab) == 0


def test_a_memfd_gets_huge_pages_from_its_own_node(lab):
    with lab.transparent_hugepages(), lab.huge_allocations() as taken:
        lab.start("-m 64" + cell("a", 64, "bind 2", kind="memfd"), front="taskset -c 0")
    assert lab.sh("grep ShmemPmdMapped /proc/$(cat g.pid)/smaps_rollup").split()[1] == "65536"
    assert {(cpu // 2, node) for cpu, node in taken} == {(2, 2)} and len(taken) >= 32


@pytest.mark.parametrize("kind", ["memfd,hugetlb=on", "file,mem-path=/dev/hugepages", "ram"])
def test_equal_backends_are_each_zeroed_on_their_own_node(lab, kind):
    cells = [cell(name, 32, f"bind {node}", kind=kind) for name, node in zip("abc", (3, 1, 2))]
    with lab.transparent_hugepages():
        lab.start("-m 96" + "".join(cells), front="taskset -c 0")
    events = Counter((event.cpu // 2, event.node) for event in lab.zeroings_of_ram(32))
    assert events == {(1, 1): 16, (2, 2): 16, (3, 3): 16}


def test_pages_that_a_stranger_takes_after_the_plan_are_named_and_the_guest_never_runs(lab):
    late = "-m 64 -object secret,id=s,file=gate" + cell("a", 64, "bind 1")
    lab.sh(f"mkfifo gate; ({lab.command(late)}; echo status=$?) >g.err 2>&1 &")
    stranger = lab.command("-m 112" + cell("a", 112, "bind 1"), None, "stranger")
    lab.sh(f"exec 4>gate; rm gate; {stranger} 4>&-; echo go >&4")
    eventually(lambda: "status=" in lab.sh("cat g.err"), seconds=60)
    said = lab.sh("cat g.err; rm -f g.pid")
    assert "backend a" in said and "node 1" in said and "status=0" not in said
    eventually(lambda: lab.pools("free"), {**POOLS, 1: 8})


def test_each_vcpu_follows_its_own_guest_node(lab):
    lab.start(
        "-m 128 -smp 4,sockets=2 -object iothread,id=io"
        + cell("a", 64, "bind 3")
        + cell("b", 64, "bind 1")
    )
    assert lab.settled_masks() == [cpus_of(3)] * 2 + [cpus_of(1)] * 2
    assert all(cpus == cpus_of(1, 3) for name, cpus in lab.threads() if not name.startswith("CPU"))


def test_pin_none_leaves_the_masks(lab):
    lab.start("-m 64" + cell("a", 64, "bind 3"), "--pin none")
    assert lab.settled_masks() == [cpus_of(0, 1, 2, 3)]


def test_fill_cpus_and_threads_are_obeyed(lab):
    lab.start("-m 128" + cell("a", 128, "bind 1-2"), "--fill-cpus 3,4-5 --threads 1")
    assert lab.zeroed_by() == {1: ({3}, 32), 2: ({4}, 32)}


def test_delegated_pages_are_zeroed_locally_through_a_thread_context(lab):
    command = lab.command("-m 128" + cell("a", 128, "bind 2"), "--no-handover --pin none")
    lab.sh("taskset -c 0 " + command.replace("-daemonize", "") + " &")
    eventually(lambda: len(lab.zeroings()), 64, seconds=60)
    assert remote_zeroings(lab) <= 1  # QEMU tries the first page from its main thread


def test_delegation_does_not_hang_a_daemonizing_qemu(lab):
    lab.start("-m 64" + cell("a", 64, "bind 1", kind="ram"), "--no-handover")
    assert lab.settled_masks() == [cpus_of(1)]


def test_a_launch_does_not_wait_for_another_nodes_lock(lab):
    held = lab.pool(0).rpartition("/")[0]
    script = f"exec 9<{held}; flock 9; qemu-prealloc true {{}} 9<&-"
    assert "no progress" not in lab.sh(script.format(cell("a", 8, "bind 1")))
    assert "no progress" in lab.sh(script.format(cell("a", 8, "bind 0")))


def test_of_two_racing_for_one_node_exactly_one_starts(lab):
    launch = lab.command("-m 96" + cell("a", 96, "bind 1"), "-q", "g$n")
    said = lab.sh(f"for n in 1 2; do ({launch}; echo status=$?) & done; wait")
    assert sorted(line for line in said.splitlines() if "status=" in line) == [
        "status=0",
        "status=125",
    ]


def test_overcommitted_pages_come_from_the_right_node_and_go_again(lab):
    lab.set_pools({})
    lab.sh("echo 32 >/proc/sys/vm/nr_overcommit_hugepages")
    try:
        lab.start("-m 64" + shared_cell("a", 64, "bind 2"), front="taskset -c 0")
        assert lab.pages() == [lab.pools()] == [{2: 32}]
        assert lab.run("qemu-prealloc true" + cell("a", 2))[0] == 125
        lab.stop()
        eventually(lab.pools, {})
    finally:
        lab.sh("echo 0 >/proc/sys/vm/nr_overcommit_hugepages")


@pytest.mark.parametrize("cpu, binding", [(0, "bind 2"), (4, "bind 2"), (0, "")])
def test_overcommit_serves_a_fill_in_place_as_it_serves_plain_qemu(lab, cpu, binding):
    """QEMU reserves such pages on the node that it runs on, before it binds them."""

    def pages(options):
        command = lab.command("-m 64" + cell("a", 64, binding), options, front=f"taskset -c {cpu}")
        found = lab.pages() if lab.run(command)[0] == 0 else lab.sh("rm -f g.pid")
        lab.stop()
        eventually(lab.pools, {})
        return found

    lab.set_pools({})
    lab.sh("echo 32 >/proc/sys/vm/nr_overcommit_hugepages")
    try:
        assert pages("") == pages(None)
    finally:
        lab.sh("echo 0 >/proc/sys/vm/nr_overcommit_hugepages")


@pytest.mark.parametrize(
    "name, setting, cause",
    [
        (
            "a",
            "hugetlb.2MB.max=20M",
            "10 are free under the cgroup's limit of 20 MiB; raise it with "
            "'echo 67108864 > /sys/fs/cgroup/a/hugetlb.2MB.max'",
        ),
        (
            "b",
            "hugetlb.2MB.rsvd.max=20M",
            "10 are free under the cgroup's limit of 20 MiB; raise it "
            "with 'echo 67108864 > /sys/fs/cgroup/b/hugetlb.2MB.rsvd.max'",
        ),
        (
            "c",
            "cpuset.mems=0",
            "0 are free to it: this process's cpuset excludes node 2; widen "
            "cpuset.mems, or bind it to node 0 instead",
        ),
    ],
)
def test_cgroup_shortages(lab, name, setting, cause):
    result = lab.run(in_cgroup(name, setting) + lab.command("-m 64" + cell("a", 64, "bind 2")))
    assert result == (
        125,
        f"qemu-prealloc: backend a needs 32 pages of 2 MiB on node 2, but {cause}\n",
    )
    assert lab.zeroings() == []


def test_a_short_node_is_named_though_others_have_pages(lab):
    status, said = lab.run(lab.command("-m 160" + cell("a", 160, "bind 1")))
    assert status == 125 and "needs 80 pages of 2 MiB on node 1, but 64 are free" in said


def test_a_cpuset_confines_pages_workers_and_pins(lab):
    lab.sh(
        in_cgroup("d", "cpuset.mems=2-3", "cpuset.cpus=5") + lab.command("-m 192" + cell("a", 192))
    )
    assert lab.zeroed_by() == {2: ({5}, 64), 3: ({5}, 32)}  # its own node first


def test_status_flags_remote_memory(lab):
    lab.start("-m 64" + cell("a", 64, "bind 3"), None, front="taskset -c 0-1")
    status = json.loads(lab.sh("qemu-prealloc status --json"))
    expected = {"node": 3, "page_size": 2 << 20, "pages": 32, "transparent_huge_bytes": 0}
    assert expected in status["guests"][0]["memory"]
    assert "remote-memory" in [finding["kind"] for finding in status["findings"]]
    assert [node["pools"][0]["free"] for node in status["nodes"]] == [64, 64, 64, 32]
