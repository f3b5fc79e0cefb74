"""libvirtd under its own profile, and guests under those that it makes. Node 1 has CPUs 4-7."""
import re
from pathlib import Path

import pytest
from harness import PROJECT
from host_lab import HostLab, copies, helper_of_libvirt, libvirt_files
from initramfs import closure, which
from numa_domains import (
    STOP_BALANCING,
    about_qemu,
    define,
    domain_xml,
    found_mib,
    huge_share_of_shared_ram,
    vcpupins,
    wholly_on,
)

POOLS = {0: 64, 1: 64}
POLICY = Path("/etc/apparmor.d")
DROP_IN = "abstractions/libvirt-qemu.d/qemu-prealloc"


@pytest.fixture(scope="module")
def booted():
    helper = helper_of_libvirt("virt-aa-helper")
    settings = [*POLICY.rglob("*"), *Path("/etc/apparmor").glob("*")]
    files = {
        **libvirt_files(),
        **copies(*closure(helper), *closure(which("apparmor_parser"))),
        **copies("/usr/share/apparmor-features/features", *filter(Path.is_file, settings)),
        "/sbin/apparmor_parser": Path(which("apparmor_parser")).read_bytes(),
        f"{POLICY}/{DROP_IN}": (PROJECT / "tools/packaging/apparmor").read_bytes(),
        f"{POLICY}/local/abstractions/libvirt-qemu": f"include <{DROP_IN}>\n".encode(),
    }
    files["/etc/libvirt/qemu.conf"] = (
        files["/etc/libvirt/qemu.conf"].replace(b'"none"', b'"apparmor"') + b"remember_owner = 0\n"
    )
    lab = HostLab(["virsh", "journalctl"], files)
    lab.sh(
        f"""set -e; echo 0 >/proc/sys/kernel/printk_ratelimit; {STOP_BALANCING}
        [ -e /sys/kernel/security/apparmor ] || mount -t securityfs none /sys/kernel/security
        /sbin/apparmor_parser --skip-cache --add {POLICY}/usr.sbin.libvirtd
        systemctl start systemd-journald libvirtd""",
        600,
    )
    assert lab.sh("cat /proc/$(pidof libvirtd)/attr/current") == "libvirtd (enforce)\n"
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def nothing_is_denied(lab):
    yield
    lab.run("virsh -q destroy g; journalctl --sync", 400)
    assert [line for line in lab.sh("dmesg -c").splitlines() if "DENIED" in line] == []


def start(lab, backing):
    # virt-aa-helper takes no firmware from /usr/share.
    define(lab, domain_xml(vcpupins(5, 1), backing).replace("/usr/share/halt", "/halt"))
    with lab.transparent_hugepages():
        lab.sh("virsh -q start g", 600)
    assert re.fullmatch(r"libvirt-\S+ \(enforce\)\n", about_qemu(lab, "attr/current"))


@pytest.mark.parametrize("backing", ["private", "hugepages"])
def test_memory_follows_the_pins_that_the_hook_notes(lab, backing):
    start(lab, backing)
    assert found_mib(lab) == wholly_on(1, 0)


def test_shared_ram_is_in_huge_pages(lab):
    start(lab, "memfd")
    assert found_mib(lab) == wholly_on(1, 0) and huge_share_of_shared_ram(lab) > 0.9
