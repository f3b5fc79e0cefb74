"""Memory follows a domain's pins, and `plan` foretells where. Node 1 has CPUs 4-7."""
import json

import pytest
from harness import eventually
from host_lab import CONFIG, LINK_HOOK, HostLab, helper_of_libvirt, libvirt_files
from numa_domains import (
    STOP_BALANCING,
    define,
    domain_xml,
    found_mib,
    plan_of,
    planned_mib,
    vcpupins,
    wholly_on,
)
from packages import HOOK, NOTES

POOLS = {0: 96, 1: 96}
PLAIN = "/usr/bin/qemu-system-x86_64"
# Unpinned, guest node 0 would be on node 0.
CROSSED = vcpupins(5, 1)
KINDS = ["private", "memfd-hugepages"]


@pytest.fixture(scope="module")
def booted():
    files = libvirt_files()
    files["/etc/libvirt/qemu.conf"] = files["/etc/libvirt/qemu.conf"].replace(
        b"cgroup_controllers = []", b'cgroup_controllers = ["cpuset", "memory"]'
    )
    lab = HostLab(["virsh", "journalctl", "kill", helper_of_libvirt("libvirt_iohelper")], files)
    lab.sh("echo madvise >/sys/kernel/mm/transparent_hugepage/enabled")
    lab.sh(STOP_BALANCING)
    lab.sh(f"rm {HOOK}; systemctl start systemd-journald libvirtd; virsh -q list", 300)
    lab.sh(f"{LINK_HOOK}; systemctl reload libvirtd")  # as the package does
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def nothing_is_left(lab):
    yield
    lab.run(f"virsh -q 'destroy g; undefine g --managed-save'; : >{CONFIG}", 400)
    lab.sh(STOP_BALANCING)
    assert lab.run(f"ls -A {NOTES} 2>/dev/null")[1] == ""
    eventually(lambda: lab.pools("free"), POOLS)


def start(lab):
    lab.sh("virsh -q start g", 400)
    return found_mib(lab)


def warnings(lab):
    lab.sh("journalctl --sync")
    return json.loads(lab.sh("qemu-prealloc history --json g"))["starts"][-1]["warnings"]


@pytest.mark.parametrize("backing", ["private", "hugepages"])
def test_each_guest_node_follows_its_pins_and_then_an_edit(lab, backing):
    define(lab, domain_xml(CROSSED, backing, emulator=PLAIN))
    lab.sh("qemu-prealloc enable g", 400)
    assert (start(lab), warnings(lab)) == (wholly_on(1, 0), [])
    lab.sh("virsh -q 'vcpupin g 0 2 --config; vcpupin g 1 6-7 --config; destroy g'", 400)
    assert (start(lab), warnings(lab)) == (wholly_on(0, 1), [])


def start_balancing(lab):
    """The kernel would then move RAM to the thread that loads it."""
    lab.sh("echo 1 >/proc/sys/kernel/numa_balancing")


@pytest.mark.parametrize("backing", KINDS)
def test_a_restore_follows_the_pins_that_were_saved(lab, backing):
    define(lab, domain_xml(vcpupins(1, 5), backing))
    assert start(lab) == wholly_on(0, 1)
    start_balancing(lab)
    lab.sh("virsh -q 'vcpupin g 0 5 --live; vcpupin g 1 1 --live; managedsave g'", 400)
    assert planned_mib(plan_of(lab)) == start(lab) == wholly_on(1, 0)
    lab.sh("virsh -q 'save g /tmp/g.save; restore /tmp/g.save' && rm g.save", 400)
    assert found_mib(lab) == wholly_on(1, 0)


@pytest.fixture(scope="module")
def other_host(booted):
    """virsh for a second libvirtd, which has no hook."""
    booted.write(
        "other-host",
        """hostname other; conf=$(cat /etc/libvirt/qemu.conf)
        for folder in /etc/libvirt /var/lib/libvirt /var/log/libvirt; do
            mount -t tmpfs -o mode=755 none $folder
        done
        mkdir /run/other; mount --bind /run/other /run/libvirt
        printf '%s\\n' "$conf" 'stdio_handler = "file"' |
            sed 's/^cgroup_controllers.*/cgroup_controllers = []/' >/etc/libvirt/qemu.conf
        printf '%s\\n' 'auth_unix_rw = "none"' \\
            'host_uuid = "c0ffee00-0000-4000-8000-00000000000b"' >/etc/libvirt/libvirtd.conf
        exec /usr/sbin/libvirtd --pid-file /run/other/pid""",
    )
    booted.sh("unshare -m -u sh -e other-host >other-host.log 2>&1 &")
    virsh = "virsh -q -c 'qemu+unix:///system?socket=/run/other/libvirt-sock'"
    eventually(lambda: booted.run(f"{virsh} list", 400)[0], 0, seconds=300)
    yield virsh
    booted.sh("kill $(cat /run/other/pid)")


@pytest.mark.parametrize("backing", KINDS)
def test_a_migrations_target_follows_the_pins_that_it_is_sent(lab, other_host, backing):
    start_balancing(lab)
    lab.write("source.xml", domain_xml(vcpupins(1, 5), backing))
    lab.write("target.xml", domain_xml(CROSSED, backing))
    lab.sh(
        f"{other_host} create source.xml && {other_host} migrate g qemu:///system "
        "--xml target.xml --migrateuri unix:///tmp/migration",
        600,
    )
    assert (found_mib(lab), warnings(lab)) == (wholly_on(1, 0), [])


MEMNODE = "<numatune><memnode cellid='0' mode='strict' nodeset='0'/></numatune>"
EMULATOR_ON_0 = vcpupins(6, 7).replace("</cputune>", "<emulatorpin cpuset='0'/></cputune>")
SHAPES = {
    "no-guest-nodes": (domain_xml(vcpupins(6), cells=0), [1]),
    "cpuset-of-all": (domain_xml(cpuset="4-7,^5", backing="hugepages"), [1, 1]),
    "cpuset-and-one-pin": (domain_xml(vcpupins(None, 2), "memfd", cpuset="4-7"), [1, 0]),
    "three-guest-nodes": (domain_xml(vcpupins(4, 0, "6-7"), "shared-hugepages", 3), [1, 0, 1]),
    "emulator-elsewhere": (domain_xml(EMULATOR_ON_0), [1, 1]),
    "memnode-before-pins": (domain_xml(vcpupins("0,4", 5) + MEMNODE), [0, 1]),
    "numatune": (domain_xml("<numatune><memory nodeset='1'/></numatune>", cells=0), [1]),
    "unpinned": (domain_xml(backing="hugepages"), None),
    "pinned-to-both-nodes": (domain_xml(vcpupins("0,4", "1,5"), "hugepages"), None),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_plan_foretells_the_start(lab, shape):
    xml, nodes = SHAPES[shape]
    define(lab, xml)
    plan = plan_of(lab)
    found = start(lab)
    assert (found, warnings(lab)) == (planned_mib(plan), plan["warnings"])
    assert found == wholly_on(*(nodes or [min(cell) for cell in found]))


def test_nodes_that_are_assigned_follow_the_pins_too(lab):
    lab.write(CONFIG, 'host-nodes = "auto"')
    define(lab, domain_xml(CROSSED, "hugepages"))
    assert planned_mib(plan_of(lab)) == start(lab) == wholly_on(1, 0)


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_domain_starts_though_no_note_can_be_written(lab, options):
    define(lab, domain_xml(CROSSED))
    lab.sh(f"mkdir -p {NOTES}; mount -t tmpfs -o {options} none {NOTES}")
    try:
        lab.run(f"echo >{NOTES}/filler")
        assert len(start(lab)) == 2 and lab.sh(f"ls -A {NOTES}") in ("", "filler\n")
    finally:
        lab.sh(f"umount {NOTES}")
