"""Domains for a lab of two nodes with real libvirt, and where the kernel says that their RAM is."""
import json
import re

from host_lab import WRAPPER
from lab_guests import placed_mib

# Each guest node's size, by which its mapping is found. QEMU has no other of these sizes.
SIZES = (36, 44, 52)
IMMEDIATE = "<allocation mode='immediate'/>"
# These vCPUs never touch their RAM, and Linux 6.1 leaves huge pages out of smaps while balancing
# waits for a touch.
STOP_BALANCING = "echo 0 >/proc/sys/kernel/numa_balancing"
BACKINGS = {
    "private": IMMEDIATE,
    "memfd": f"<source type='memfd'/><access mode='shared'/>{IMMEDIATE}",
    "hugepages": "<hugepages/>",
    "shared-hugepages": "<hugepages/><access mode='shared'/>",
    "memfd-hugepages": "<hugepages/><source type='memfd'/>",
}


def vcpupins(*cpusets):
    """For vCPU 0 and on. None leaves one out."""
    pins = (f"<vcpupin vcpu='{n}' cpuset='{s}'/>" for n, s in enumerate(cpusets) if s is not None)
    return f"<cputune>{''.join(pins)}</cputune>"


def domain_xml(tuning="", backing="private", cells=2, cpuset="", devices="", emulator=WRAPPER):
    """Domain g, with one vCPU in each guest node. With no `cells`, it has one vCPU."""
    count = max(cells, 1)
    numa = "".join(
        f"<cell id='{n}' cpus='{n}' memory='{SIZES[n]}' unit='MiB'/>" for n in range(cells)
    )
    return f"""<domain type='qemu'><name>g</name><uuid>c0ffee00-0000-4000-8000-00000000000a</uuid>
<memory unit='MiB'>{sum(SIZES[:count])}</memory><memoryBacking>{BACKINGS[backing]}</memoryBacking>
<vcpu{cpuset and f" cpuset='{cpuset}'"}>{count}</vcpu>{tuning}
{numa and f"<cpu><numa>{numa}</numa></cpu>"}
<os><type arch='x86_64' machine='pc'>hvm</type><loader type='rom'>/usr/share/halt</loader></os>
<features><tcg><tb-cache unit='MiB'>8</tb-cache></tcg></features>
<devices><emulator>{emulator}</emulator>{devices}
<controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"""


def define(lab, xml):
    lab.write("domain.xml", xml)
    lab.sh("virsh -q define domain.xml", 600)


def about_qemu(lab, file, name="g"):
    return lab.sh(f"cat /proc/$(cat /run/libvirt/qemu/{name}.pid)/{file}")


def found_mib(lab, name="g"):
    """For each guest node, the MiB that it has on each host node."""
    placed = placed_mib(lab, int(lab.sh(f"cat /run/libvirt/qemu/{name}.pid")), SIZES)
    return [placed[mib] for mib in SIZES if mib in placed]


def plan_of(lab, name="g"):
    return json.loads(lab.sh(f"qemu-prealloc plan --json --domain {name}", 600))


def planned_mib(plan):
    return [
        {share["node"]: share["pages"] * each["page_size"] / (1 << 20) for share in each["shares"]}
        for each in plan["backends"]
    ]


def wholly_on(*nodes):
    return [{node: mib} for node, mib in zip(nodes, SIZES)]


def huge_share_of_shared_ram(lab, name="g"):
    """How much of it is mapped in transparent huge pages."""
    mappings = re.findall(
        r"/memfd:memory-backend.*?^Size: +(\d+).*?^ShmemPmdMapped: +(\d+)",
        about_qemu(lab, "smaps", name),
        re.M | re.S,
    )
    return sum(int(huge) for _, huge in mappings) / sum(int(size) for size, _ in mappings)
