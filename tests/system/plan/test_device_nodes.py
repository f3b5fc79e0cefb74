"""A guest and the node of a device that is passed through to it."""
import re

import pytest
from harness import launcher, memory, plan
from initramfs import QEMU
from make_sysroot import make_sysroot, write
from remedies import launchers


pytestmark = pytest.mark.main_job


@pytest.fixture
def host(tmp_path):
    """Two nodes of four CPUs, with a device on the second."""
    make_sysroot(tmp_path, 2, 4, 1, 0)
    write(tmp_path, "sys/bus/pci/devices/0000:81:00.0/numa_node", 1)
    return tmp_path


def warnings(host, *words):
    planned = plan("--sysroot", host, *words)
    return "\n".join(planned["warnings"] + planned["problems"])


def give_each_node(host, gib):
    for node in (0, 1):
        lines = [f"Node {node} {label}: {gib << 20} kB" for label in ("MemTotal", "MemFree")]
        write(host, f"sys/devices/system/node/node{node}/meminfo", "\n".join(lines))


def test_a_guest_is_not_sent_to_a_devices_node_that_cannot_hold_it(host):
    give_each_node(host, 192)
    line = ["--pin", "0", QEMU, "-device", "vfio-pci,host=81:00.0", "-m"]
    assert launchers("device_needs_cpus", warnings(host, *line, "128G")) == ("vCPU 0", "4-7")
    assert launchers("device_needs_cpus", warnings(host, *line, "256G")) == ("vCPU 0", "0-7")


def test_a_device_is_shown_with_its_node_and_what_brings_the_guest_there(host):
    def line(more=""):
        return [QEMU, *memory("ram", more=more), "-device", "vfio-pci,host=81:00.0"]

    assert plan("--sysroot", host, *line())["devices"] == [{"name": "0000:81:00.0", "node": 1}]
    assert re.search(r"0000:81:00.0 +1\n", launcher("plan", "--sysroot", host, *line()).stdout)
    said = warnings(host, *line("host-nodes=0,policy=bind"))
    assert "is on node 1, but the guest's memory is on node 0" in said
    assert launchers("device_needs_binding", said) == ("m", "1")
    assert "vCPUs run on node 0" in warnings(host, "--pin", "0", "--host-nodes", "1", *line())
    assert warnings(host, *line("host-nodes=1,policy=bind")) == ""
    assert warnings(host, "--host-nodes", "1", *line()) == warnings(host, *line()) == ""
