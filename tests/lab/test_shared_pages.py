"""Shared ordinary RAM in transparent huge pages. Node n has CPUs 2n and 2n+1."""
import json
import re
from collections import Counter

import pytest
from lab_guests import ALIVE, CGROUPS, PAUSED, backend
from ram_lab import AS_USER, SHARED_THP, THP, RamLab

POOLS = {}
MIB = 64
KINDS = {
    "memfd": "memfd,share=on",
    "tmpfs": "file,share=on,mem-path=/mnt/ram",
    "anonymous": "ram,share=on",
}


@pytest.fixture(scope="module")
def booted():
    lab = RamLab("quad")
    lab.sh("mkdir -p /mnt/ram; mount -t tmpfs -o mode=1777 ram /mnt/ram")
    # Its scans hide huge pages from smaps on Linux 6.1, until they are next touched.
    lab.sh("echo 0 >/proc/sys/kernel/numa_balancing")
    yield lab
    lab.close()


def line(kind, binding="", mib=MIB):
    policy = ",policy={},host-nodes={}".format(*binding.split()) if binding else ""
    return backend(mib, f"{KINDS[kind]},prealloc=on{policy}")


def reported_huge_mib(guest):
    [pages] = guest.report()["transparent_huge_pages"]
    return pages["transparent_huge_bytes"] >> 20


def assert_huge(lab, guest):
    assert lab.fates(guest) == [ALIVE] and guest.is_full() and guest.warnings() == []
    assert reported_huge_mib(guest) == guest.shared_huge_mib() >= 0.95 * guest.mib


@pytest.mark.parametrize("kind", ["memfd", "tmpfs"])
@pytest.mark.parametrize("options", ["", "--background-fill"], ids=["cold", "background"])
def test_it_takes_no_privilege(lab, kind, options):
    assert_huge(lab, lab.guest(MIB, line(kind), options, front=AS_USER))


@pytest.mark.parametrize(
    "kind, binding, nodes",
    [
        *((kind, "bind 2-3", [2, 3]) for kind in KINDS),
        *((kind, "interleave 0-3", [0, 1, 2, 3]) for kind in KINDS),
        ("memfd", "interleave 1-2", [1, 2]),
        ("memfd", "preferred 3", [3]),
        ("memfd", "", None),
    ],
)
def test_each_huge_page_is_on_its_node_and_made_by_that_nodes_cpus(lab, kind, binding, nodes):
    front = "taskset -c 0" if nodes else ""
    with lab.huge_allocations() as taken:
        guest = lab.guest(MIB, line(kind, binding), "--pin none", front=front)
        assert_huge(lab, guest)
    assert guest.shared_huge_mib() == MIB
    nodes = nodes or [*guest.planned_by_node()][:1]
    assert guest.ram_by_node() == guest.reported_by_node() == {n: MIB / len(nodes) for n in nodes}
    assert [(cpu, node) for cpu, node in taken if cpu // 2 != node] == []
    assert Counter(node for _, node in taken) == {n: MIB / 2 / len(nodes) for n in nodes}


def test_an_inherited_interleave_is_kept(lab):
    with lab.huge_allocations() as taken:
        guest = lab.guest(MIB, line("memfd"), "--pin none", front="numactl --interleave 1,3")
        assert_huge(lab, guest)
    assert guest.shared_huge_mib() == MIB
    assert guest.ram_by_node() == {1: MIB / 2, 3: MIB / 2}
    assert {(cpu // 2, node) for cpu, node in taken} == {(1, 1), (3, 3)}


@pytest.mark.parametrize("kind", ["memfd", "anonymous"])
@pytest.mark.parametrize(
    "setting, is_huge",
    [(f"deny >{SHARED_THP}", False), (f"never >{THP}", False), (f"advise >{SHARED_THP}", True)],
    ids=["deny", "off", "advise"],
)
def test_all_agree_with_the_kernel_about_page_sizes(lab, kind, setting, is_huge):
    lab.sh(f"echo {setting}")
    plan = json.loads(lab.sh(f"qemu-prealloc plan --json {PAUSED} -m {MIB} {line(kind)}"))
    guest = lab.guest(MIB, line(kind))
    assert lab.fates(guest) == [ALIVE] and guest.is_full()
    huge = guest.shared_huge_mib()
    assert huge >= 0.95 * MIB if is_huge else huge == 0
    assert reported_huge_mib(guest) == huge
    is_our_work = is_huge and kind != "anonymous"  # QEMU aligns that, so the setting is enough
    assert ("huge pages" in plan["backends"][0]["reason"]) == is_our_work
    [running] = json.loads(lab.sh("qemu-prealloc status --json --sample 0.01"))["guests"]
    assert sum(part["transparent_huge_bytes"] for part in running["memory"]) >> 20 == huge


def shared_mib(lab, cgroup):
    stat = lab.sh(f"cat {CGROUPS}/{cgroup}/memory.stat")
    return int(re.search(r"^shmem (\d+)", stat, re.M)[1]) >> 20


@pytest.mark.parametrize("kind", ["memfd", "anonymous"])
@pytest.mark.parametrize("front", ["", AS_USER], ids=["root", "user"])
def test_the_cgroup_that_qemu_has_been_moved_to_pays(lab, kind, front):
    first, second = lab.cgroup(), lab.cgroup()
    guest = lab.guest(MIB, line(kind), cgroup=first, front=front, gated=True)
    guest.move_to(second)
    guest.open_gate()
    assert lab.fates(guest) == [ALIVE] and guest.is_full()
    assert (shared_mib(lab, first), shared_mib(lab, second)) == (0, pytest.approx(MIB, abs=2))
    assert reported_huge_mib(guest) == guest.shared_huge_mib()
    assert front or guest.shared_huge_mib() >= 0.95 * MIB  # a user cannot collapse for another
