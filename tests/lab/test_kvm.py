"""Guests under real KVM. Node n has CPUs 2n and 2n+1, and node 2 a device for VFIO."""
import re

import pytest
from harness import eventually
from kvm_lab import KVM, SPIN
from labs import cell, shared_cell
from numalab import DEVICE
from ram_check import sound

LAB = {"shape": "quad", "kvm": True, "iommu": 2}
POOLS = {0: 32, 1: 112, 2: 32, 3: 32}
TWO_NODES = "-m 64 -smp 4,sockets=2,cores=2" + cell("a", 32, "bind 1") + cell("b", 32, "bind 3")
TWO_NODES += " -numa cpu,node-id=0,socket-id=0 -numa cpu,node-id=1,socket-id=1"
VFIO = f" -device vfio-pci,host={DEVICE},addr=5"


@pytest.mark.parametrize(
    "mode, masks",
    [("numa", [{2, 3}, {2, 3}, {6, 7}, {6, 7}]), ("one-to-one", [{2}, {3}, {6}, {7}])],
)
def test_vcpus_are_pinned_beside_their_memory(lab, mode, masks):
    assert lab.check_ram(TWO_NODES, f"--pin {mode}") == sound(64)
    assert lab.is_filled_in_place() and lab.warnings() == ""
    assert sorted(lab.pages(), key=min) == [{1: 16}, {3: 16}]
    assert lab.zeroed_locally() == {1: 16, 3: 16}
    assert lab.settled_masks() == masks


@pytest.mark.parametrize("named", [True, False])
def test_status_finds_the_threads_that_kvm_runs(lab, named):
    args = TWO_NODES + " -object iothread,id=io"
    assert lab.check_ram(args, "--pin 7,2,6,3", named_threads=named) == sound(64)
    lab.settled_masks()
    [guest] = lab.status()["guests"]
    assert guest["vcpus_inferred"] is not named
    assert [vcpu["thread"] for vcpu in guest["vcpus"]] == lab.vcpu_threads()
    assert [vcpu["cpus"] for vcpu in guest["vcpus"]] == [[7], [2], [6], [3]]
    huge = {part["node"]: part["pages"] for part in guest["memory"] if part["page_size"] == 2 << 20}
    assert huge == {1: 16, 3: 16}


def test_status_reads_private_hugepages_once_a_migrated_guest_has_run(lab):
    args = f"{SPIN} -m 32" + cell("a", 32, "bind 1", kind="file,mem-path=/dev/hugepages")
    lab.sh(f"""printf 'migrate "exec:cat >state"\\nquit\\n' | {KVM} {args} -monitor stdio""")
    sender = "touch waiting; while [ -e waiting ]; do sleep 1; done; cat state; rm state"
    lab.launch(f"{args} -incoming 'exec:{sender}'")
    lab.sh("until [ -e waiting ]; do sleep 1; done")

    def memory():
        return lab.status()["guests"][0]["memory"]

    assert memory() is None
    lab.sh("rm waiting")
    eventually(lambda: [(part["node"], part["pages"]) for part in memory() or []], [(1, 16)], 120)


def test_status_shows_the_steal_of_the_contended_vcpu_only(lab):
    lab.check_ram("-m 32 -smp 2" + cell("a", 32, "bind 1"), "--pin 2,3", firmware=SPIN)
    assert lab.settled_masks() == [{2}, {3}]
    lab.start_rival(3)
    seen = []

    def only_the_second_waits():
        seen.append(lab.status("--sample 2"))
        free, contended = (vcpu["steal_percent"] for vcpu in seen[-1]["guests"][0]["vcpus"])
        return free < 10 and 35 <= contended <= 65

    eventually(only_the_second_waits, seconds=120)
    [finding] = seen[-1]["findings"]
    assert "CPU 3 is contended" in finding["message"]
    assert f"sh (PID {int(lab.sh('cat rival.pid'))})" in finding["message"]


@pytest.fixture
def service(lab):
    lab.serve()
    yield
    lab.stop("service")
    lab.sh("rm /run/qemu-prealloc/socket")


@pytest.mark.usefixtures("service")
def test_a_warm_start_zeroes_nothing_and_shows_nothing_of_the_last_guest(lab):
    args = "-m 64" + shared_cell(
        "a", 64, "bind 3"
    )  # the whole pool: both guests get the same pages
    assert lab.check_ram(args) == sound(64)
    lab.stop("g")
    eventually(lambda: lab.pools("free"), POOLS)
    lab.sh(f"qemu-prealloc warm qemu-system-x86_64 {args}")
    assert lab.check_ram(args) == sound(64)
    assert (lab.pages(), lab.zeroings()) == ([{3: 32}], [])


def test_a_device_does_dma_into_filled_memory_on_its_node(lab):
    figures = lab.check_ram("-m 64" + VFIO, "--hugepages 2M --host-nodes auto --pin one-to-one")
    assert figures == {**sound(64), "dma_pages": 4, "dma_wrong": 0}
    assert lab.is_filled_in_place() and lab.warnings() == ""
    assert lab.pages() == [{2: 32}] and lab.zeroed_locally() == {2: 32}
    assert lab.settled_masks() in ([{4}], [{5}])
    locked = re.search(r"VmLck:\s+(\d+) kB", lab.sh("cat /proc/$(cat g.pid)/status"))
    assert int(locked[1]) >= 63 << 10  # less the holes below 1 MiB


def test_a_vfio_guests_ordinary_ram_is_zeroed_in_parallel_on_the_devices_node(lab):
    with lab.transparent_hugepages():
        figures = lab.check_ram("-m 256" + VFIO, "--host-nodes auto")
    assert figures == {**sound(256), "dma_pages": 16, "dma_wrong": 0}
    assert lab.warnings() == ""
    zeroings = lab.zeroings_of_ram(256)
    assert len({event.address >> 21 for event in zeroings}) == 128
    assert {(event.cpu // 2, event.node) for event in zeroings} == {(2, 2)}
    assert len({event.thread for event in zeroings}) > 1
