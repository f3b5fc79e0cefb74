"""RAM that QEMU would make resident anyway is filled unasked, and no other."""
import json

import pytest
from companions import catch_holding
from harness import memory, plan
from initramfs import QEMU
from make_sysroot import make_sysroot, write


@pytest.mark.parametrize(
    "ram",
    [["-m", "1024"], memory("ram", 1024, ""), memory("ram", 1024, "prealloc=off")],
    ids=["implied", "backend", "prealloc-off"],
)
def test_locked_ram_is_preallocated(start, spawn, ram):
    args = ["-S", *ram, "-overcommit", "mem-lock=on"]
    # Locking fills it in any case, so the proof is that it fills while QEMU is held.
    plain, wrapped = start(args, None), catch_holding(lambda: spawn(args, ["--threads", 1]))
    wrapped.companion.finish()
    assert wrapped.has_started() and wrapped.warnings() == []
    blocks = [
        guest.qmp("human-monitor-command", **{"command-line": "info ramblock"}).splitlines()[1]
        for guest in (plain, wrapped)
    ]
    assert blocks[0].split()[0] == blocks[1].split()[0]


VFIO = "vfio-pci,host=81:00.0"
MDEV = "11111111-2222-3333-4444-555555555555"


@pytest.mark.parametrize("more", ["", "prealloc=off"])
@pytest.mark.parametrize(
    "cause, pins_all_ram",
    [
        (["-overcommit", "mem-lock=on"], True),
        (["-overcommit", "cpu-pm=on,mem-lock=yes"], True),
        (["-overcommit", "mem-lock=on", "-overcommit", "mem-lock=off"], False),
        (["-overcommit", "mem-lock=on", "-overcommit", "cpu-pm=off"], False),
        (["-overcommit", "mem-lock=on-fault"], False),
        (["-device", "virtio-iommu-pci,boot-bypass=false", "-device", VFIO], False),
        (["-device", "virtio-iommu-pci", "-device", VFIO], True),
        (["-device", "vfio-pci,host=81:00.0"], True),
        (["-device", json.dumps({"driver": "vfio-pci", "host": "0000:81:00.0"})], True),
        (["-device", "vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0"], True),
        (["-device", f"vfio-pci,sysfsdev=/sys/bus/mdev/devices/{MDEV}"], False),
        (["-device", f"vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0/{MDEV}"], False),
        (["-device", "virtio-net-pci"], False),
    ],
    ids=lambda value: value[-1][-30:] if isinstance(value, list) else None,
)
def test_ram_that_qemu_would_fault_in_is_preallocated(tmp_path, cause, pins_all_ram, more):
    make_sysroot(tmp_path, nodes=2, cores=4, threads=1, pages=0)
    write(tmp_path, "sys/bus/pci/devices/0000:81:00.0/numa_node", 1)
    write(tmp_path, f"sys/bus/pci/devices/0000:81:00.0/{MDEV}/mdev_type/name", "slice")
    (tmp_path / "sys/bus/mdev/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/mdev/devices" / MDEV).symlink_to(f"../../pci/devices/0000:81:00.0/{MDEV}")
    planned = plan("--sysroot", tmp_path, QEMU, *memory("ram", 4096, more), *cause)
    assert planned["backends"][0]["action"] == ("fill" if pins_all_ram else "leave")
    assert planned["warnings"] + planned["problems"] == []
