"""A real libvirtd that sees none of the host's domains, behind a gate that a test can shut."""
import contextlib
import select
import socket
import subprocess
import tempfile
import threading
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


class Gate:
    """Passes connections on to libvirt while it is "open". Those that come while it is "shut" wait,
    as at a daemon that is stuck; while it is "down" they are dropped."""

    def __init__(self, path, libvirt):
        self.uri, self.libvirt = uri_of(path), libvirt
        self.state, self.arrivals = "down", 0
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.relay, args=[client], daemon=True).start()

    def relay(self, client):
        with contextlib.suppress(OSError), client, socket.socket(socket.AF_UNIX) as daemon:
            state = self.state
            self.arrivals += state != "down"
            while state == "shut":
                select.select([], [], [], 0.01)
                state = self.state
            if state == "down":
                return
            daemon.connect(self.libvirt.socket)
            other = {client: daemon, daemon: client}
            while block := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(block)

    def close(self):
        self.state = "down"
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
