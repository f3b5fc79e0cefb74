"""A service of the tests' own, on a socket of its own."""
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness import LAUNCHER, PAGE, eventually, launcher
from initramfs import QEMU

# The capabilities that the systemd unit leaves the service.
CONFINED = ["setpriv", "--bounding-set=-all,+chown", "--no-new-privs"]
GROUP = 61234
CONNECT_AND_STAY = """import socket, sys
with socket.socket(fileno=int(sys.argv[1])) as client:
    client.connect(sys.argv[2])
print("connected", flush=True)
sys.stdin.read()"""


def as_user(*groups):
    return [
        "setpriv",
        "--reuid=61235",
        "--regid=61235",
        f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups",
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
    ]


def slowed(call, path, trace="/dev/null"):
    """A prefix that holds up each such system call on `path` for half a second."""
    return [
        *("strace", "--daemonize", "--follow-forks", f"--output={trace}"),
        *("--trace-path", path, f"--inject={call}:delay_enter=500ms"),
    ]


class Service:
    def __init__(self, config=""):
        self.folder = tempfile.TemporaryDirectory()
        os.chmod(self.folder.name, 0o755)
        self.socket = f"{self.folder.name}/socket"
        self.config = Path(self.folder.name) / "config"
        self.config.write_text(config)
        self.layouts_file = Path(self.folder.name) / "layouts.json"
        self.options = ["--socket", self.socket, "--config", self.config]
        self.process = None
        self.prefix, self.passed = [], []
        self.env = dict(os.environ)

    def start(self, *args):
        self.process = subprocess.Popen(
            [
                *self.prefix,
                *CONFINED,
                LAUNCHER,
                "serve",
                *self.options,
                "--state-directory",
                self.folder.name,
                *args,
            ],
            stderr=subprocess.PIPE,
            text=True,
            env=self.env,
            pass_fds=self.passed,
        )
        self.await_log("listening")
        return self

    def stop(self, how="terminate"):
        getattr(self.process, how)()
        self.process.wait()
        self.process.stderr.close()

    def run(self, command, *args):
        return launcher(command, *self.options, *args)

    def warm(self, *args):
        result = self.run("warm", *(args if "--size" in args else [QEMU, *args]))
        assert result.returncode == 0, result.stderr

    def stock(self):
        return [
            (entry["guest"], entry["state"], sum(share["pages"] for share in entry["shares"]))
            for entry in json.loads(self.run("status", "--json", "--sample", "0.01").stdout)[
                "stock"
            ]
        ]

    def layouts(self):
        return json.loads(self.layouts_file.read_text())["guests"]

    def files(self):
        """The inodes of the hugetlb files that the service holds, by the kernel's account."""
        return huge_inodes(self.process.pid)

    def pages(self):
        """How many pages each of those files has, by the kernel's account, unless it has none."""
        held = [status.st_blocks * 512 // PAGE for status in huge_files(self.process.pid).values()]
        return sorted(filter(None, held))

    def expect(self, *stock, seconds=0):
        """Asserts that the service lists `stock`, and that the kernel agrees."""
        pages = sorted(filter(None, [count for _, _, count in stock]))
        eventually(lambda: (sorted(self.stock()), self.pages()), (sorted(stock), pages), seconds)

    def await_stock(self, *stock):
        self.expect(*stock, seconds=20)

    def await_log(self, text):
        """Reads the log up to a line with `text`, and returns that line."""
        timer = threading.Timer(20, self.process.kill)
        timer.start()
        line = next((line for line in self.process.stderr if text in line), None)
        timer.cancel()
        assert line, f"the service did not say '{text}'"
        return line

    def reload(self, config, said="reloaded"):
        self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        return self.await_log(said)

    def connect(self):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(30)
        client.connect(self.socket)
        return client

    @contextlib.contextmanager
    def connect_from_child(self, prefix=(), words=()):
        """The service sees a process of its own as the peer, which lives until the block ends."""
        with socket.socket(socket.AF_UNIX) as client, subprocess.Popen(
            [
                *prefix,
                sys.executable,
                "-c",
                CONNECT_AND_STAY,
                str(client.fileno()),
                self.socket,
                *words,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[client.fileno()],
        ) as child:
            assert child.stdout.readline() == b"connected\n"
            client.settimeout(30)
            yield client


def send(client, **request):
    client.sendall(json.dumps({"protocol": 1, **request}).encode() + b"\n")


def ask(client, **request):
    """Sends a request, and returns the reply that ends the exchange and the descriptors sent."""
    send(client, **request)
    text, fds = b"", []
    while True:
        block, more, _, _ = socket.recv_fds(client, 1 << 16, 4)
        assert block, "the service hung up"
        *lines, text = (text + block).split(b"\n")
        fds += [os.fdopen(fd, "rb") for fd in more]
        for reply in map(json.loads, lines):
            if reply["reply"] not in ("progress", "file", "lifeline"):
                return reply, fds


def file_of(pages):
    """The protocol's words for a file on node 0."""
    return {
        "size": pages * PAGE,
        "page_size": PAGE,
        "extents": [[0, 0, pages, 1]],
        "spill_nodes": [],
        "reserve": True,
    }


def huge_inodes(pid):
    return set(huge_files(pid))


def huge_files(pid):
    inodes = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if (status := link.stat()).st_blksize == PAGE:
                inodes[status.st_ino] = status
        except FileNotFoundError:
            continue
    return inodes
