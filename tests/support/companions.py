"""Catches a guest's companion at its work. A stopped one makes a mid-fill that lasts."""
import contextlib
import json
import os
import re
import signal
import time

from harness import PAGE, eventually, helpers, launcher, mapped_pages, proc

BACKGROUND = ["--background-fill", "--socket", "none"]


def companions():
    """The process that forks a companion has its name for a moment, and leads its session."""
    stats = [proc(pid, "stat").split() for pid in helpers("prealloc-compan")]
    return {int(stat[0]) for stat in stats if stat and stat[0] != stat[5]}


def has_ended(pid):
    return proc(pid, "cmdline") == ""


def kib(pid, label):
    return int(re.search(rf"\n{label}:\s+(\d+)|$", proc(pid, "status"))[1] or 0)


def tracers(pid):
    threads = os.listdir(f"/proc/{pid}/task")
    return {kib(f"{pid}/task/{thread}", "TracerPid") for thread in threads} - {0}


def memory_kib(pid):
    return kib(pid, "HugetlbPages") + kib(pid, "VmRSS")


def filled_bytes(pid):
    return mapped_pages(pid) * PAGE


class Companion:
    pid = None

    def threads(self):
        return [int(thread) for thread in os.listdir(f"/proc/{self.pid}/task")]

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        states = f"{self.pid}/task"
        eventually(
            lambda: {proc(states, f"{tid}/stat").split()[2] for tid in self.threads()}, {"T"}
        )

    def finish(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGCONT)
        eventually(lambda: has_ended(self.pid))

    def kill(self):
        if self.pid in companions():
            os.kill(self.pid, signal.SIGKILL)
            eventually(lambda: has_ended(self.pid))


def catch_holding(spawn):
    """Calls `spawn` for a guest of a GiB or so. It is returned held, with some pages filled and its
    `companion` stopped."""
    for _ in range(20):
        others, guest = companions(), spawn()
        guest.companion = companion = Companion()
        while memory_kib(guest.pid) < 128 << 10 and guest.process.poll() is None:
            pass
        companion.pid = kib(guest.pid, "TracerPid")
        with contextlib.suppress(OSError, IndexError, AssertionError):
            assert companion.pid
            companion.stop()
            if len(companion.threads()) > 1 and tracers(guest.pid):
                return guest
        companion.kill()
        said = guest.stderr()
        guest.stop()
        eventually(companions, others)
    raise AssertionError(f"never caught the companion in its fill: {said}")


@contextlib.contextmanager
def waking_on_time():
    """On a busy host, a short sleep could otherwise last as long as a whole fill."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


class WaitingCompanion(Companion):
    """One that has not begun its background fill. With `arguments`, QEMU reads a FIFO once it has
    been let go, and the companion waits for it."""

    def __init__(self, fifo):
        os.mkfifo(fifo)
        self.fifo, self.others, self.qemu = fifo, companions(), None
        self.arguments = ["-fw_cfg", f"name=opt/gate,file={fifo}"]

    def catch(self):
        gates = []

        def is_at_the_gate():
            with contextlib.suppress(OSError):
                gates.append(os.open(self.fifo, os.O_WRONLY | os.O_NONBLOCK))
            return bool(gates)

        eventually(is_at_the_gate)
        [self.pid] = companions() - self.others
        eventually(lambda: "unix_stream" in proc(self.pid, "wchan"))
        self.stop()
        os.write(gates[0], b"go")
        os.close(gates[0])

    def fill_some(self):
        """Lets it get into its fill, and stops it again. It gets little time between two looks."""
        before, deadline = memory_kib(self.qemu), time.monotonic() + 20
        with waking_on_time():
            while memory_kib(self.qemu) < before + (16 << 10):
                assert time.monotonic() < deadline
                os.kill(self.pid, signal.SIGCONT)
                time.sleep(0.001)
                os.kill(self.pid, signal.SIGSTOP)
        self.stop()


def status(*options):
    return launcher("status", "--socket", "none", "--sample", "0.01", *options).stdout


def fill_status(pid):
    """What `status` says of a guest's fill, and the kinds of findings about that fill."""
    report = json.loads(status("--json"))
    [guest] = [guest for guest in report["guests"] if guest["pid"] == pid]
    return guest["background_fill"], [
        finding["kind"]
        for finding in report["findings"]
        if finding["kind"] in ("spilled", "fill-stopped") and f"PID {pid}" in finding["message"]
    ]
