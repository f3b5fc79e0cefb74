"""Which CPUs are dedicated last, or never."""
import os
import time

import pytest
from harness import claimed_cpus, eventually, launcher, plan
from initramfs import QEMU
from make_sysroot import make_sysroot


ALL = os.sched_getaffinity(0)
ONE_TO_ONE = ["--pin", "one-to-one"]


def plug_a_vcpu(guest):
    slot = next(slot for slot in guest.qmp("query-hotpluggable-cpus") if "qom-path" not in slot)
    guest.qmp("device_add", driver=slot["type"], id="more", **slot["props"])


@pytest.fixture
def eight_cpus(tmp_path):
    """Plans one-to-one on four cores, of which core n has CPUs n and n + 4."""
    make_sysroot(tmp_path, nodes=1, cores=4, threads=2, pages=512)

    def make(smp, *options):
        planned = plan(
            "--sysroot", tmp_path, *ONE_TO_ONE, *options, QEMU, "-name", "db", "-smp", smp
        )
        assert planned["warnings"] == []
        return planned["problems"] or {cpu for vcpu in planned["vcpus"] for cpu in vcpu["cpus"]}

    return make


def test_the_core_of_cpu_0_goes_last_among_the_empty_cores(eight_cpus):
    assert eight_cpus("1") == {1}
    assert eight_cpus("3") == {1, 2, 3}
    assert {cpu % 4 for cpu in eight_cpus("4")} == {0, 1, 2, 3}
    assert eight_cpus("6,threads=2") == {1, 2, 3, 5, 6, 7}
    assert eight_cpus("8") == set(range(8))


def test_reserved_cpus_are_never_dedicated(eight_cpus):
    reserved = ["--reserved-cpus", "1-2,5-6"]
    assert eight_cpus("4", *reserved) == {0, 3, 4, 7}
    [problem] = eight_cpus("5", *reserved)
    assert "needs 5 CPUs" in problem and "reserved" in problem


@pytest.mark.parametrize(
    "text",
    [
        'reserved-cpus = "1-2,5-6"',
        "reserved_cpus = [1, 2, 5, 6]",
        'reserved-cpus = "0"\n[guest.db]\nreserved-cpus = "1-2,5-6"',
    ],
)
def test_reserved_cpus_as_a_key(eight_cpus, tmp_path, text):
    (tmp_path / "config").write_text(text)
    config = ["--config", tmp_path / "config"]
    assert eight_cpus("4", *config) == {0, 3, 4, 7}
    assert eight_cpus("4", *config, "--reserved-cpus", "0,3,4,7") == {1, 2, 5, 6}


def test_a_reserved_cpu_is_not_given_to_a_hot_plugged_vcpu(start, halting_bios):
    reserved = ["--reserved-cpus", ",".join(map(str, ALL - {0}))]
    guest = start([*halting_bios, "-smp", "1,maxcpus=2,sockets=2"], [*ONE_TO_ONE, *reserved])
    eventually(guest.masks, [{0}])
    plug_a_vcpu(guest)
    time.sleep(1)  # the companion looks twice a second, and its right answer is to claim nothing
    assert claimed_cpus() == {0}


def test_a_bad_list_of_reserved_cpus_is_named():
    result = launcher("--reserved-cpus", "3-x", "true")
    assert result.returncode == 125 and "--reserved-cpus: '3-x'" in result.stderr
