"""A lab with KVM and a device on node 1, which boots a whole Debian system from a disk."""
import shlex
from dataclasses import dataclass
from pathlib import Path

from harness import PROJECT, eventually
from lab_machines import Machine
from labs import CheckedLab
from packages import run

MAKE_DISK = """
root=$0 scratch=$1 deb=$2
cd "$scratch"; mkdir upper work root
mount -t overlay -o "lowerdir=$root,upperdir=upper,workdir=work" none root
cp "$deb" root/tmp/package.deb
PATH=/usr/sbin:/usr/bin chroot root dpkg --install /tmp/package.deb
mke2fs -q -t ext4 -O ^has_journal -d root disk 4G
"""


def make_disk(root, deb, scratch):
    """An image of the system in `root` with the package installed. `root` stays as it is."""
    run("unshare", "--mount", "sh", "-ec", MAKE_DISK, root, scratch, deb)
    return scratch / "disk"


@dataclass
class DiskMachine(Machine):
    disk: Path

    def arguments(self):
        drive = f"file={self.disk},format=raw,if=none,id=disk,cache=unsafe"
        nvme = "nvme,drive=disk,serial=lab,bus=pcie.0"
        return [*super().arguments(), "-drive", drive, "-device", nvme]

    def modules(self):
        return [*super().modules(), "vhost_vsock", "fuse"]


class DiskLab(CheckedLab):
    def __init__(self, disk):
        self.disk = disk
        super().__init__(
            "pair",
            kernel_arguments="systemd.unit=basic.target systemd.wants=dbus.service",
            init=str(PROJECT / "tests/support/boot_from_disk"),
            kvm=True,
            iommu=1,
        )

    def make_machine(self, shape, kvm, iommu):
        return DiskMachine(shape, kvm, iommu, self.disk)

    def prepare(self):
        asking = "chroot /proc/1/root /usr/bin/systemctl is-system-running"
        eventually(lambda: self.run(asking)[1].strip() in ("running", "degraded"), seconds=600)

    def sh(self, script):
        """Runs it in that system, and not in the initramfs."""
        environment = "/usr/bin/env -i HOME=/root PATH=/usr/sbin:/usr/bin"
        command = f"chroot /proc/1/root {environment} bash -ec {shlex.quote(script)}"
        status, text = self.run(command, 900)
        assert status == 0, f"{script}\n{text}"
        return text
