"""A real systemd-journald in a mount namespace, where the host's journal is out of sight."""
import json
import os
import subprocess
from pathlib import Path

from harness import LAUNCHER, eventually

# Audit= is empty, or journald would turn the kernel's auditing on.
SET_UP = r"""
mount -t tmpfs -o mode=755 run /run; mount -t tmpfs -o mode=755 log /var/log
mkdir -p /run/systemd/journal /run/systemd/journald.conf.d
printf '[Journal]\nStorage=auto\nReadKMsg=no\nAudit=\nRateLimitBurst=0\nForwardToSyslog=no\n' \
    >/run/systemd/journald.conf.d/zz-test.conf
tr -d - </proc/sys/kernel/random/uuid >/run/machine-id; mount --bind /run/machine-id /etc/machine-id
echo ready; exec cat
"""


class Journal:
    """`prefix` runs a command in the namespace. No journald runs there until `start`."""

    def __init__(self):
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-ec", SET_UP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.prefix = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt", "env"]
        self.prefix += ["-u", "QEMU_PREALLOC_NO_JOURNAL"]
        self.socket = Path(f"/proc/{self.holder.pid}/root/run/systemd/journal/socket")
        self.daemon = None

    def start(self):
        self.daemon = subprocess.Popen(
            [*self.prefix, "/lib/systemd/systemd-journald"],
            env={"PATH": os.environ["PATH"], "SYSTEMD_LOG_TARGET": "null"},
        )
        eventually(lambda: b"Journal started" in self.run("journalctl").stdout)

    def run(self, *command, **options):
        return subprocess.run(
            [*self.prefix, *command], capture_output=True, timeout=60, check=False, **options
        )

    def launcher(self, *args, **options):
        return self.run(LAUNCHER, *args, **options)

    def starts(self, *args):
        """What `history` shows once journald has stored all that was sent to it."""
        mark = os.urandom(8).hex()
        self.run("logger", "--journald", input=f"MESSAGE={mark}".encode())
        eventually(lambda: bool(self.run("journalctl", "-q", f"MESSAGE={mark}").stdout))
        result = self.launcher("history", "--json", *args)
        assert (result.returncode, result.stderr) == (0, b"")
        return json.loads(result.stdout)["starts"]

    def close(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()
        self.holder.communicate()
