"""Catches a guest's `prealloc-filler` before it has filled anything, and follows its fill."""
import json
import os
import signal
import time

from harness import eventually, helpers, launcher, open_files, pages_in_use, proc

BACKGROUND = ["--background-fill", "--socket", "none"]


def fillers():
    """The process that forks a filler has its name for a moment, and leads its session."""
    stats = [proc(pid, "stat").split() for pid in helpers("prealloc-filler")]
    return {int(stat[0]) for stat in stats if stat and stat[0] != stat[5]}


def has_ended(pid):
    return proc(pid, "cmdline") == ""


class HeldFiller:
    """The launcher writes its report between forking the filler and starting QEMU. While that is a
    FIFO, it waits there, and so does the filler."""

    def __init__(self, report):
        os.mkfifo(report)
        self.report, self.others, self.pid = report, fillers(), None
        self.options = [*BACKGROUND, "--report", report]

    def catch(self, keep_fifo=False):
        """Stops the filler, lets QEMU start, and returns the report."""
        eventually(lambda: len(fillers() - self.others), 1)
        [self.pid] = fillers() - self.others
        self.stop()
        with open(self.report, encoding="utf-8") as fifo:
            if not keep_fifo:
                self.report.unlink()
            return json.load(fifo)

    def threads(self):
        return [int(thread) for thread in os.listdir(f"/proc/{self.pid}/task")]

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        states = f"{self.pid}/task"
        eventually(
            lambda: {proc(states, f"{tid}/stat").split()[2] for tid in self.threads()}, {"T"}
        )

    def fill_some(self):
        """Lets it get into its fill, and stops it again. It gets little time between two looks."""
        before, deadline = pages_in_use(), time.monotonic() + 20
        while pages_in_use() < before + 8:
            assert time.monotonic() < deadline
            os.kill(self.pid, signal.SIGCONT)
            time.sleep(0.001)
            os.kill(self.pid, signal.SIGSTOP)
        self.stop()

    def finish(self):
        os.kill(self.pid, signal.SIGCONT)
        eventually(lambda: has_ended(self.pid))

    def kill(self):
        if self.pid in fillers():
            os.kill(self.pid, signal.SIGKILL)
            eventually(lambda: has_ended(self.pid))


def filled_bytes(pid):
    """What the hugetlb files that a process has open hold, by the kernel's count."""
    files = [os.stat(f"/proc/{pid}/fd/{fd}") for fd in open_files(pid)]
    return sum({f.st_ino: f.st_blocks * 512 for f in files if f.st_blksize >= 2 << 20}.values())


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
