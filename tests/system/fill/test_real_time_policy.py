"""Under `chrt -f`, QEMU keeps its policy, and no thread that fills can keep it off a CPU."""
import os
import signal
import subprocess

import pytest
from companions import BACKGROUND, WaitingCompanion, catch_holding
from harness import LAUNCHER, fake_qemu, memory, pool, stop_mid_fill

pytestmark = pytest.mark.main_job

CHRT = ["chrt", "-f", "1"]
REAL_TIME = {os.SCHED_FIFO, os.SCHED_RR}


def policies(threads):
    return {os.sched_getscheduler(int(thread)) & ~os.SCHED_RESET_ON_FORK for thread in threads}


def check(guest, companion):
    try:
        assert len(companion.threads()) > 1 and not policies(companion.threads()) & REAL_TIME
    finally:
        companion.finish()
    assert guest.has_started(), guest.stderr()
    assert policies([guest.pid, *guest.vcpu_threads()]) == {os.SCHED_FIFO}
    assert os.sched_getparam(guest.pid).sched_priority == 1


def test_a_fill_in_place(spawn):
    guest = catch_holding(lambda: spawn(["-S", *memory("ram", 1024)], ["--threads", 1], CHRT))
    check(guest, guest.companion)


def test_a_background_fill(spawn, tmp_path):
    companion = WaitingCompanion(tmp_path / "gate")
    args = ["-S", *memory("file", 1024), *companion.arguments]
    guest = spawn(args, [*BACKGROUND, "--threads", 1], CHRT)
    companion.qemu = guest.pid
    companion.catch()
    assert guest.has_started(), guest.stderr()
    companion.fill_some()
    check(guest, companion)


def test_a_fill_before_qemu_starts(tmp_path):
    qemu = fake_qemu(tmp_path, "exec chrt -p $$")
    command = [*CHRT, LAUNCHER, "--threads", "1", qemu, *memory(mib=2 * pool("free"))]
    with stop_mid_fill(lambda: subprocess.Popen(command, stdout=subprocess.PIPE)) as process:
        workers = policies(set(os.listdir(f"/proc/{process.pid}/task")) - {str(process.pid)})
        process.send_signal(signal.SIGCONT)
        assert b"SCHED_FIFO" in process.stdout.read() and not workers & REAL_TIME
