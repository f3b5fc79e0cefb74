"""What `plan` says of several domains' ordinary RAM and devices, through a real libvirtd."""
import json

import pytest
from harness import launcher
from make_sysroot import make_sysroot, write
from own_libvirt import OwnLibvirt, uri_of
from virt import domain_xml

pytestmark = pytest.mark.main_job

GIB = 1 << 30
RESIDENT = "<memoryBacking><allocation mode='immediate'/></memoryBacking>"
HUGE = "<memoryBacking><hugepages/><source type='memfd'/></memoryBacking>"


def on_node_0(mode="strict"):
    return f"<numatune><memory mode='{mode}' nodeset='0'/></numatune>"


def gpus(*buses):
    sources = (f"<source><address bus='0x{bus}'/></source>" for bus in buses)
    return "".join(f"<hostdev mode='subsystem' type='pci'>{each}</hostdev>" for each in sources)


@pytest.fixture(scope="module")
def libvirt():
    own = OwnLibvirt()
    yield own
    own.close()


@pytest.fixture
def forecast(libvirt, tmp_path):
    """Plans domains, each its GiB, its tuning and its devices. There are two nodes of 128 GiB,
    of which 8 GiB each are hugepages. Returns the text and the JSON."""
    make_sysroot(tmp_path, 2, 4, 1, 4096)
    for node in (0, 1):
        sizes = {"MemTotal": 128 << 20, "MemFree": 118 << 20}
        lines = (f"Node {node} {label}: {kib} kB" for label, kib in sizes.items())
        write(tmp_path, f"sys/devices/system/node/node{node}/meminfo", "\n".join(lines))

    def make(**domains):
        libvirt.define()
        for name, (gib, extra, devices) in domains.items():
            xml = domain_xml(name, gib * 512, extra, devices=devices)
            libvirt.virsh("define", "/dev/stdin", input=xml)
        words = ["plan", "--all", "--connect", uri_of(libvirt.socket), "--sysroot", tmp_path]
        return launcher(*words).stdout, json.loads(launcher(*words, "--json").stdout)

    return make


def test_each_nodes_ordinary_ram_is_shown(forecast):
    text, figures = forecast(a=(16, RESIDENT + on_node_0(), ""), lazy=(32, "", ""))
    first, second = figures["nodes"]
    assert [first[f"{key}_bytes"] // GIB for key in ("total", "wanted", "bound")] == [120, 16, 16]
    assert 116 * GIB < first["free_bytes"] < 118 * GIB
    assert (second["node"], second["wanted_bytes"], second["bound_bytes"]) == (1, 0, 0)
    assert "ORDINARY RAM" in text and "120 GiB" in text and text.endswith("They all fit.\n")


def test_ram_is_taken_from_the_node_that_the_plan_gives_it(forecast):
    _, figures = forecast(a=(16, RESIDENT + on_node_0("preferred"), ""))
    assert [node["wanted_bytes"] for node in figures["nodes"]] == [16 * GIB, 0]


@pytest.mark.parametrize("backing", ["", RESIDENT], ids=["lazy", "one-preallocated"])
def test_guests_that_are_bound_to_more_than_their_node_has(forecast, backing):
    text, figures = forecast(a=(100, backing + on_node_0(), ""), b=(100, on_node_0(), ""))
    assert figures["overbound"] == [
        {"nodes": [0], "domains": ["a", "b"], "bound_bytes": 200 * GIB, "total_bytes": 120 * GIB}
    ]
    assert "200 GiB of ordinary RAM is bound strictly to node 0 by a, b" in text
    assert "They all fit" not in text


@pytest.mark.parametrize("gib, mode", [(20, "strict"), (100, "preferred")])
def test_either_remedy_ends_that_warning(forecast, gib, mode):
    text, figures = forecast(a=(100, on_node_0(), ""), b=(gib, on_node_0(mode), ""))
    assert figures["overbound"] == [] and "warning" not in text and "They all fit" in text


@pytest.mark.parametrize("gib, extra", [(16, HUGE), (100, on_node_0())], ids=["huge", "ordinary"])
def test_domains_that_name_one_device_are_not_added_up(forecast, gib, extra):
    text, figures = forecast(a=(gib, extra, gpus("0d")), b=(gib, extra, gpus("0d")))
    assert figures["shared_devices"] == [{"name": "0000:0d:00.0", "domains": ["a", "b"]}]
    assert figures["fits"] and figures["overbound"] == []
    assert "Device 0000:0d:00.0 is named by a, b" in text and "too small" not in text

    text, figures = forecast(a=(gib, extra, gpus("0d")), b=(gib, extra, gpus("0e")))
    assert not figures["fits"] and figures["shared_devices"] == [] and "Device" not in text


def test_two_that_each_share_a_device_with_a_third_are_added_up(forecast):
    _, figures = forecast(
        both=(12, HUGE, gpus("0d", "0e")), c=(10, HUGE, gpus("0d")), d=(10, HUGE, gpus("0e"))
    )
    assert [each["verdict"] for each in figures["domains"]] == ["starts", "starts", "fails"]
    assert 4 <= sum(pool["short"] for pool in figures["pools"]) / 512 <= 10
