"""A real libvirtd that sees none of the host's domains."""
import subprocess
import tempfile
from pathlib import Path

from harness import HUGE, eventually
from initramfs import QEMU
from virt import SHARED, domain_xml, only_the_qemu_driver

SET_UP = """
for folder in /run /etc/libvirt /var/lib/libvirt /var/cache/libvirt /var/log/libvirt; do
    mount -t tmpfs none $folder
done
mount -t hugetlbfs none "$1"; mkdir /run/libvirt; mount --bind "$0" /run/libvirt
echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
printf '%s\\n' 'security_driver = "none"' 'user = "root"' 'cgroup_controllers = []' \\
    "hugetlbfs_mount = '$1'" >/etc/libvirt/qemu.conf
mkdir /run/bin; ln -s "$(which $2)" /run/bin  # it would probe every QEMU on its PATH
exec setpriv --pdeathsig KILL env PATH=/run/bin "$(which libvirtd)"
"""


def uri_of(path):
    return f"qemu+unix:///system?socket={path}"


class OwnLibvirt:
    """It only holds definitions, and starts no guest."""

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.socket = f"{self.folder.name}/libvirt-sock"
        self.daemon = subprocess.Popen(
            ["unshare", "--mount", "sh", "-ec", SET_UP, self.folder.name, HUGE, QEMU],
            env=only_the_qemu_driver(Path(self.folder.name) / "drivers"),
        )
        eventually(lambda: self.virsh("list", check=False).returncode, 0)

    def virsh(self, *words, check=True, **options):
        command = ["virsh", "-q", "-c", uri_of(self.socket), *words]
        return subprocess.run(command, capture_output=True, text=True, check=check, **options)

    def define(self, **domains):
        """Each is its emulator and its MiB. They replace all others."""
        for name in self.virsh("list", "--all", "--name").stdout.split():
            self.virsh("undefine", name)
        for name, (emulator, mib) in domains.items():
            self.virsh("define", "/dev/stdin", input=domain_xml(name, mib // 2, SHARED, emulator))

    def close(self):
        self.daemon.terminate()
        self.daemon.wait()
        self.folder.cleanup()
