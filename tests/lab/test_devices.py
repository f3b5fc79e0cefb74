"""Ordinary RAM and a device for VFIO on node 1, under KVM. Node n has CPUs 2n and 2n+1."""
import json
import re

import pytest
from lab_guests import ALIVE, CGROUPS, VFIO, Ram, backend
from labs import cell
from ram_check import sound
from ram_lab import KvmRamLab
from remedies import launchers

POOLS = {}
MIB = 64
BALANCING = "/proc/sys/kernel/numa_balancing"


@pytest.fixture(scope="module")
def booted():
    lab = KvmRamLab("quad", kvm=True, iommu=1)
    yield lab
    lab.close()


def running(lab, mib):
    """What `check_ram` has started."""
    return Ram(lab, int(lab.sh("cat g.pid")), mib)


def pinned_mib(lab, guest):
    return int(re.search(r"VmLck:\s+(\d+)", lab.sh(f"cat /proc/{guest.pid}/status"))[1]) >> 10


@pytest.mark.parametrize("kind", ["ram", "memfd,share=on"], ids=["private", "shared"])
def test_pinned_ram_is_where_the_report_says_though_the_node_was_full_of_cache(lab, kind):
    lab.fill_with_cache(1)
    figures = lab.check_ram(f"-m 128 {backend(128, kind)} {VFIO},addr=5", "--report report")
    assert figures == {**sound(128), "dma_pages": 8, "dma_wrong": 0} and lab.warnings() == ""
    guest = running(lab, 128)
    assert guest.ram_by_node() == {1: 128} and pinned_mib(lab, guest) >= 127
    lab.settled_masks()
    placement = json.loads(lab.sh("cat report"))["placement"]
    assert placement == [{"id": "m", "node": 1, "pages": 128 * 256}]


def test_kvm_maps_a_memfd_in_huge_pages_and_dma_works(lab):
    figures = lab.check_ram(f"-m 128 {backend(128, 'memfd,share=on')} {VFIO},addr=5")
    assert figures == {**sound(128), "dma_pages": 8, "dma_wrong": 0}
    assert running(lab, 128).shared_huge_mib() >= 0.95 * 128
    assert lab.kvm_numbers("pages_2m")[0] >= 0.95 * 64


def test_ram_stays_within_the_cpu_mask_and_spares_the_owner_of_the_devices_node(lab):
    free, kills = lab.free_mib(1), lab.counter("oom_kill")
    guest = lab.guest(160, VFIO, front="taskset -c 4-5")
    assert lab.fates(guest) == [ALIVE] and guest.ram_by_node() == {2: 160}
    neighbour = lab.hog(free - 100, node=1)
    assert lab.fates(guest, neighbour) == [ALIVE, ALIVE] and lab.counter("oom_kill") == kills


def test_numa_balancing_leaves_the_ram_alone(lab):
    """It passes over a mapping with a policy, and may move any other before VFIO has pinned it."""
    lab.sh(f"echo 1 >{BALANCING}")
    try:
        guest = lab.guest(128, VFIO, "--pin none")
        assert lab.fates(guest) == [ALIVE]
        assert guest.ram_by_node() == guest.reported_by_node() == {1: 128}
        assert " default " not in lab.sh(f"cat /proc/{guest.pid}/numa_maps")
    finally:
        lab.sh(f"echo 0 >{BALANCING}")


def advice(lab, args, options="", **more):
    """What a start says, once, of the distance to its device."""
    guest = lab.guest(MIB, f"-bios /halt {args}", options, **more).resume()
    assert lab.fates(guest) == [ALIVE]
    [warning] = guest.warnings()
    assert guest.stderr().count("is on node 1, but") == 1
    lab.reset()
    return warning


def assert_cured(lab, args, options="", mib=MIB, **more):
    """`mib` is the size of the backend that has the device."""
    guest = lab.guest(MIB, f"-bios /halt {args}", options, **more).resume()
    assert lab.fates(guest) == [ALIVE] and guest.warnings() == []
    assert guest.ram_by_node(mib) == {1: mib}


def bound(nodes):
    return f"{backend(MIB, f'ram,policy=bind,host-nodes={nodes}')} {VFIO}"


def test_advice_on_the_option(lab):
    [nodes] = launchers("device_needs_option", advice(lab, VFIO, "--host-nodes 2"))
    assert_cured(lab, VFIO, f"--host-nodes {nodes}")


def test_advice_on_an_inherited_policy(lab):
    [nodes] = launchers("device_needs_numactl", advice(lab, VFIO, front="numactl --membind 2"))
    assert_cured(lab, VFIO, front=f"numactl --membind {nodes}")


def test_advice_on_a_cpuset(lab):
    group = lab.cgroup()
    lab.sh(f"echo 2 >{CGROUPS}/{group}/cpuset.mems")
    [nodes] = launchers("device_needs_cpuset", advice(lab, VFIO, cgroup=group))
    lab.sh(f"echo 2,{nodes} >{CGROUPS}/{group}/cpuset.mems")
    assert_cured(lab, VFIO, cgroup=group)


def test_advice_on_a_backend(lab):
    name, nodes = launchers("device_needs_binding", advice(lab, bound(2)))
    assert name == "m"
    assert_cured(lab, bound(nodes))


def test_advice_on_the_cpu_mask(lab):
    _, cpus = launchers("device_needs_cpus", advice(lab, VFIO, front="taskset -c 4-5"))
    assert_cured(lab, VFIO, front=f"taskset -c {cpus}")


def test_advice_on_pins(lab):
    _, cpus = launchers("device_needs_cpus", advice(lab, f"-smp 2 {VFIO}", "--pin 4,5"))
    assert_cured(lab, f"-smp 2 {VFIO}", f"--pin {cpus}")


def test_advice_on_a_backend_and_the_cpu_mask_together(lab):
    said = advice(lab, bound(2), front="taskset -c 4-5")
    _, nodes, _, cpus = launchers("device_needs_both", said)
    assert_cured(lab, bound(nodes), front=f"taskset -c {cpus}")


def two_nodes(first, second, device_under):
    """Guest nodes of 24 and 40 MiB, with those bindings."""
    cells = cell("a", 24, first, kind="ram") + cell("b", 40, second, kind="ram")
    expander = f"-device pxb,id=pxb,bus_nr=8,numa_node={device_under}"
    return f"-smp 2,sockets=2 {cells} {expander} {VFIO},bus=pxb,addr=1"


def test_advice_on_the_expander(lab):
    [node] = launchers("device_needs_expander", advice(lab, two_nodes("bind 2", "bind 1", 0)))
    assert node == "1"
    assert_cured(lab, two_nodes("bind 2", "bind 1", node), mib=40)


def test_advice_is_for_the_guest_node_that_has_the_device(lab):
    name, nodes = launchers("device_needs_binding", advice(lab, two_nodes("bind 2", "bind 3", 1)))
    assert name == "b"
    assert_cured(lab, two_nodes("bind 2", f"bind {nodes}", 1), mib=40)


@pytest.mark.parametrize("guest_node, mib", [(0, 24), (1, 40)])
def test_an_unbound_guest_node_goes_to_its_device_unadvised(lab, guest_node, mib):
    assert_cured(lab, two_nodes("", "", guest_node), mib=mib)
