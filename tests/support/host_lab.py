"""A lab that is laid out as the package would, with systemd as PID 1 and Debian's own units."""
import re
from pathlib import Path

from harness import LAUNCHER, PROJECT
from initramfs import QEMU, closure, which
from labs import LIBEXEC, GuestLab
from packages import HOOK, HOOK_PROGRAM

UNITS = Path("/usr/lib/systemd/system")
WRAPPER = f"{LIBEXEC}/{QEMU}"
CONFIG = "/etc/qemu-prealloc/config.toml"
AS_QEMU = "/usr/bin/setpriv --reuid libvirt-qemu --regid kvm --init-groups"
LINK_HOOK = f"mkdir -p {HOOK.parent}; ln -s {HOOK_PROGRAM} {HOOK}"
TARGETS = ("default", "sysinit", "basic", "multi-user", "shutdown")
FILES = {
    **{f"/etc/systemd/system/{name}.target": b"[Unit]\n" for name in TARGETS},
    "/etc/systemd/system/qemu-prealloc.service": (
        PROJECT / "tools/packaging/qemu-prealloc.service"
    ).read_bytes(),
    "/etc/machine-id": b"0123456789abcdef0123456789abcdef\n",
    "/etc/os-release": b"ID=lab\n",
    "/etc/passwd": b"root:x:0:0::/:/bin/sh\nu:x:9:9::/:/bin/sh\n"
    b"libvirt-qemu:x:64055:104::/:/bin/sh\n",
    "/etc/group": b"root:x:0:\nu:x:9:\nlibvirt:x:105:\nkvm:x:104:\n"
    b"libvirt-qemu:x:64055:libvirt-qemu\n",
    CONFIG: b"",
    "/usr/bin/qemu-prealloc": Path(LAUNCHER).read_bytes(),
    "/var/tmp/.keep": b"",
}


def copies(*paths):
    return {str(path): Path(path).read_bytes() for path in paths}


def helper_of_libvirt(name):
    [path] = filter(Path.is_file, (Path("/usr/lib/libvirt", name), Path("/usr/libexec", name)))
    return str(path)


def libvirt_files():
    """libvirtd with its QEMU driver, our hook, and journald."""
    [driver] = Path("/usr/lib").glob("*/libvirt/connection-driver/libvirt_driver_qemu.so")
    journald = re.search("ExecStart=(.*)", (UNITS / "systemd-journald.service").read_text())[1]
    programs = [str(driver), which("libvirtd"), which("virtlogd"), journald]
    programs += map(which, ("sed", "mkdir", "mv", "rm"))
    units = ("libvirtd", "virtlogd", "virtlockd", "systemd-journald.")
    return {
        **copies(*set().union(*map(closure, programs))),
        **copies(*(unit for name in units for unit in UNITS.glob(f"{name}*") if unit.is_file())),
        **copies(*Path("/usr/share/libvirt/cpu_map").glob("*.xml")),
        str(HOOK_PROGRAM): (PROJECT / "tools/packaging/scripts/libvirt-hook").read_bytes(),
        "/usr/share/halt": GuestLab.halt,
        "/etc/libvirt/libvirtd.conf": b'auth_unix_rw = "none"\nauth_unix_ro = "none"\n',
        "/etc/libvirt/qemu.conf": b'security_driver = "none"\nnamespaces = []\n'
        b'cgroup_controllers = []\nuser = "libvirt-qemu"\ngroup = "libvirt-qemu"\n',
        "/etc/default/libvirtd": b"LIBVIRTD_ARGS=\n",
    }


class HostLab(GuestLab):
    def __init__(self, programs=(), files=None, **more):
        super().__init__(
            "duo",
            ["systemctl", "setpriv", *programs],
            {**FILES, **(files or {})},
            init="/lib/systemd/systemd",
            **more,
        )

    def prepare(self):
        super().prepare()
        self.sh(f"ln -s /usr/bin/qemu-prealloc {WRAPPER}; ln -s /run /var/run; {LINK_HOOK}")
        self.await_systemd()
