"""Starts the launcher and real QEMUs, and asks the kernel about them."""
import contextlib
import fcntl
import json
import mmap
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from initramfs import QEMU, output

PROJECT = Path(__file__).parents[2]
LAUNCHER = os.environ.get("LAUNCHER", str(PROJECT / "build/qemu-prealloc"))
OWN_PROGRAMS = [f"{Path(LAUNCHER).resolve()}-{name}" for name in ("service", "ctl")]
HUGE = os.environ.get("HUGETLBFS", "")
MIB = 1 << 20
PAGE = 2 * MIB
MAP_HUGETLB = 0x40000
POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
NODE_POOL = Path("/sys/devices/system/node/node0/hugepages/hugepages-2048kB")
BARE = ["-nodefaults", "-display", "none", "-accel", "tcg,thread=multi,tb-size=16"]
# For `fake_qemu`: how much of the file that it is handed has pages.
SAY_FILLED_KIB = "exec find -L /proc/self/fd/3 -printf '%k\\n'"
# Inherited by all that the tests start, which tells their helpers from anyone else's.
MARK = os.environ["PREALLOC_TEST_RUN"] = str(os.getpid())
# The parts of a launch's one line on what it did, and the line that ends a background fill.
SUMMARY_PART = (
    r"(filled|got) [\d.]+ \w+ of [^;]* in [\d.]+ s \([^;]*\)"
    r"|filling [\d.]+ \w+ of [^;]* in the background"
    r"|not in the background, as [^;]*"
    r"|(leaving|QEMU preallocates) (the guest's RAM|backend \S+)( and \d+ more)? \(.*\)"
    r"|\d+ vCPUs? to be pinned"
)
NO_WARNING = re.compile(
    rf"({SUMMARY_PART})(; ({SUMMARY_PART}))*"
    r"|starting QEMU unchanged: it has no memory backend that we know"
    r"|the background fill of [\d.]+ \w+ is complete, [\d.]+ s after the start"
)


def warnings_in(said):
    """The warnings and refusals in a launch's standard error. No word marks them as such."""
    ours = re.findall(r"^qemu-prealloc: (.*?)\r?$", said, re.M)
    return [line for line in ours if not NO_WARNING.fullmatch(line)]


def pool(counter):
    return int((POOL / f"{counter}_hugepages").read_text())


def pages_in_use():
    return pool("nr") - pool("free")


def unreserved_pages():
    return pool("free") - pool("resv")


@contextlib.contextmanager
def reserve_the_rest(but=0):
    """A neighbour that takes every page that the kernel will promise it, and gives `but` back."""
    pages = []
    with contextlib.suppress(OSError):
        while True:
            pages.append(mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE | MAP_HUGETLB))
    for page in pages[:but]:
        page.close()
    try:
        yield
    finally:
        for page in pages:
            page.close()


def claimed_cpus():
    """The dedicated CPUs, from the kernel's locks."""
    layout = "hhqqi4x"

    def is_locked(file, cpu):
        question = struct.pack(layout, fcntl.F_WRLCK, os.SEEK_SET, cpu, 1, 0)
        answer = struct.unpack(layout, fcntl.fcntl(file, fcntl.F_OFD_GETLK, question))
        return answer[0] != fcntl.F_UNLCK

    with open("/sys/devices/system/cpu/online") as file:
        return {cpu for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")) if is_locked(file, cpu)}


def eventually(read, expected=True, seconds=20):
    """Asserts that `read()` comes to return `expected`. The time is a limit on hangs only."""
    deadline = time.monotonic() + seconds
    while (value := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert value == expected


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def is_listening(socket_path):
    """Its file is there a moment before it accepts connections."""
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return any(row[-1] == str(socket_path) and row[3] == "00010000" for row in rows)


def open_files(pid):
    """What each descriptor names. One that is closed during the listing is left out."""
    files = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            files[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return files


def helpers(prefix="prealloc-"):
    """The launcher's detached processes that this test run gave rise to."""
    return [
        int(pid)
        for pid in os.listdir("/proc")
        if pid.isdigit()
        and proc(pid, "comm").startswith(prefix)
        and f"PREALLOC_TEST_RUN={MARK}\0" in proc(pid, "environ")
    ]


def huge_mappings(pid):
    return [line for line in proc(pid, "numa_maps").splitlines() if " huge " in line]


def mapped_pages(pid):
    return sum(map(int, re.findall(r" N\d+=(\d+)", "\n".join(huge_mappings(pid)))))


def resident_bytes(pid, size):
    """How much of a process's mappings of that size is in memory."""
    mappings = re.split(r"^(?=\w+-\w+ )", proc(pid, "smaps"), flags=re.M)
    return sum(
        int(kib) << 10
        for mapping in mappings
        if re.search(rf"^Size: +{size >> 10} kB", mapping, re.M)
        for kib in re.findall(r"^(?:Rss|\w+_Hugetlb): +(\d+)", mapping, re.M)
    )


def shared_huge_bytes(pid):
    return int(re.search(r"ShmemPmdMapped: +(\d+)", proc(pid, "smaps_rollup"))[1]) << 10


def launcher(*args, **options):
    return subprocess.run(
        [LAUNCHER, *map(str, args)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=120,
        check=False,
        **options,
    )


def copy_programs(folder):
    """For a user who may be unable to reach the build. Returns the launcher."""
    for program in [LAUNCHER, *OWN_PROGRAMS]:
        if not (Path(folder) / Path(program).name).exists():
            shutil.copy(program, folder)
    return str(Path(folder) / Path(LAUNCHER).name)


def plan(*args, **options):
    return json.loads(launcher("plan", "--json", *args, **options).stdout)


def memory(kind="shared", mib=64, more="prealloc=on", path=None):
    """The arguments for a guest's RAM: a shared or private file, a memfd or -mem-path, all of
    hugepages; or plain ram, a small-memfd or a tmpfs file.

    Only the first is filled before QEMU starts, and so for a stand-in such as `true` too."""
    if kind == "mem-path":
        return ["-m", str(mib), "-mem-path", path or HUGE, "-mem-prealloc"]
    file = f"file,mem-path={path or HUGE}"
    source = {"shared": f"{file},share=on", "file": file, "memfd": "memfd,hugetlb=on", "ram": "ram"}
    source |= {"small-memfd": "memfd", "tmpfs": f"file,mem-path={path or '/dev/shm'},share=on"}
    backend = f"memory-backend-{source[kind]},id=m,size={mib}M,{more}".rstrip(",")
    return ["-m", str(mib), "-object", backend, "-machine", "memory-backend=m"]


def old_machine():
    """One from before 4.0 names its RAM otherwise. QEMU 11 has none that old."""
    known = re.findall(r"^pc-i440fx-([\d.]+)", output(QEMU, "-machine", "help"), re.M)
    versions = [tuple(map(int, version.split("."))) for version in known]
    return "pc-i440fx-{}.{}".format(*max(min(versions), (3, 1)))


def run_as(user):
    """The arguments with which this QEMU changes its user."""
    return ["-runas", user] if "-runas" in output(QEMU, "-help") else ["-run-with", f"user={user}"]


def compiled(source):
    """The program for a C file of this folder, to put in a lab."""
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "program")
        subprocess.run(
            ["gcc", "-pthread", "-o", program, Path(__file__).parent / source], check=True
        )
        return program.read_bytes()


def fake_qemu(folder, body, name="fake-qemu", is_script=False, mentions=""):
    """A stand-in that answers no question about its features, and otherwise runs `body` in a shell.

    It is a binary, since a script is handed no memory. `mentions` is among its constants."""
    program, body = Path(folder) / name, f'case "$2" in *,help) exit 1; esac\n{body}\n'
    if is_script:
        program.write_text(f"#!/bin/sh\n{body}")
        program.chmod(0o755)
    else:
        text = ",".join(map(str, body.encode()))
        source = PROJECT / "tests/support/run_in_shell.c"
        subprocess.run(
            ["cc", f"-DBODY={text}", f'-DMENTIONS="{mentions}"', source, "-o", program], check=True
        )
    return str(program)


def stop_mid_fill(start):
    """Calls `start` for a launcher's process, and returns it stopped early in its fill."""
    for _ in range(20):
        before = pages_in_use()
        process = start()
        while pages_in_use() < before + 32 and process.poll() is None:
            pass
        process.send_signal(signal.SIGSTOP)
        if process.returncode is None:  # a worker goes on faulting until its system call returns
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if (
            process.poll() is None
            and pages_in_use() < before + 512  # or it may end before anything is seen
            and len(os.listdir(f"/proc/{process.pid}/task")) > 1
            and os.path.samefile(f"/proc/{process.pid}/exe", LAUNCHER)
        ):
            return process
        process.kill()
        process.wait()
        eventually(pages_in_use, before)
    raise AssertionError("never caught the launcher in its fill")


class Guest:
    """A real QEMU with a QMP monitor. `options` are the launcher's; None runs plain QEMU."""

    def __init__(self, args, options=(), prefix=(), accel=BARE[-1], **popen):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        self.lines = self.socket.makefile("rb")
        self.errors = os.memfd_create("stderr")
        front = [] if options is None else [LAUNCHER, *map(str, options)]
        with theirs:
            self.process = subprocess.Popen(
                [
                    *prefix,
                    *front,
                    QEMU,
                    *BARE[:-1],
                    accel,
                    "-chardev",
                    f"socket,id=test,fd={theirs.fileno()}",
                    "-qmp",
                    "chardev:test",
                    *map(str, args),
                ],
                stdin=subprocess.DEVNULL,
                stderr=self.errors,
                pass_fds=[theirs.fileno()],
                **popen,
            )
        self.pid = self.process.pid
        self.started = None

    def has_started(self):
        if self.started is None:
            try:
                self.started = bool(self.lines.readline()) and self.qmp("qmp_capabilities") == {}
            except (ConnectionError, EOFError):
                self.started = False
            if self.started:  # under -daemonize, QEMU is no longer the process that we started
                threads = self.vcpu_threads()
                self.pid = int(re.search(r"Tgid:\s+(\d+)", proc(threads[0], "status"))[1])
        return self.started

    def qmp(self, command, **arguments):
        self.socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        while line := self.lines.readline():
            reply = json.loads(line)
            assert "error" not in reply
            if "return" in reply:
                return reply["return"]
        raise EOFError(self.stderr())

    def vcpu_threads(self):
        cpus = sorted(self.qmp("query-cpus-fast"), key=lambda cpu: cpu["cpu-index"])
        return [cpu["thread-id"] for cpu in cpus]

    def has_lost_its_companion(self):
        """QEMU closes the monitor's socket before it calls it disconnected."""
        [ours] = [each for each in self.qmp("query-chardev") if each["label"] == "qemu-prealloc"]
        return ours["filename"].startswith("disconnected:")

    def masks(self):
        return [os.sched_getaffinity(thread) for thread in self.vcpu_threads()]

    def stderr(self):
        return os.pread(self.errors, MIB, 0).decode(errors="replace")

    def warnings(self):
        return warnings_in(self.stderr())

    def stop(self):
        if self.socket.fileno() < 0:
            return
        if self.pid != self.process.pid and proc(self.pid, "cmdline"):
            os.kill(self.pid, signal.SIGKILL)
            eventually(lambda: proc(self.pid, "cmdline"), "")
        self.process.kill()
        self.process.wait()
        self.lines.close()
        self.socket.close()
        os.close(self.errors)
