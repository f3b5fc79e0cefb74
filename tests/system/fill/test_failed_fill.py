"""A failure of ours costs only speed, and a start that we do end says why."""
import contextlib
import os
import resource
import signal
import socket
import subprocess

import pytest
from companions import catch_holding, companions, kib, tracers
from harness import MIB, eventually, helpers, memory, proc, resident_bytes
from journal import Journal
from surroundings import Cgroup, Place, denying

pytestmark = pytest.mark.main_job

ONE_WORKER = ["--threads", 1]


def becomes_resident(guest, mib):
    eventually(lambda: resident_bytes(guest.pid, mib * MIB), mib * MIB)


@pytest.fixture
def waiting(confine, tmp_path):
    """Makes a guest whose QEMU waits for a client before it maps its RAM. `go` is that client."""
    with socket.socket(socket.AF_UNIX) as client:

        def make(args, options=(), place=Place()):
            gate = ["-chardev", f"socket,id=gate,path={tmp_path}/gate,server=on,wait=on"]
            guest = confine(place, ["-S", *gate, *args], options)
            eventually(lambda: "waiting for connection" in guest.stderr())
            guest.companion_pid = kib(guest.pid, "TracerPid")
            assert guest.companion_pid in companions()
            guest.go = lambda: client.connect(f"{tmp_path}/gate")
            return guest

        yield make


@pytest.mark.parametrize("call", ["waitid", "wait4"])
def test_a_filter_that_forbids_one_way_to_wait_stops_no_guest(confine, call):
    # Under a filter, only bound RAM is worth holding QEMU for.
    ram = memory("ram", 96, "prealloc=on,policy=bind,host-nodes=0")
    # Without wait4, a tracer races with each new thread of QEMU's, and loses now and then.
    for _ in range(12):
        guest = confine(denying("EPERM", call), ["-S", *ram])
        assert guest.has_started(), guest.stderr()
        becomes_resident(guest, 96)
        assert tracers(guest.pid) == set()
        guest.stop()


@pytest.mark.parametrize("kind", ["ram", "memfd"])
def test_a_companion_that_can_make_no_thread_costs_only_speed(waiting, kind):
    with Cgroup("pids", 1) as full:
        guest = waiting(memory(kind, 96))
        try:
            full.procs.write_text(str(guest.companion_pid))
            guest.go()
            assert guest.has_started(), guest.stderr()
            becomes_resident(guest, 96)
        finally:
            guest.stop()


@pytest.mark.parametrize("kind", ["ram", "memfd"])
@pytest.mark.parametrize("limit, value", [("NOFILE", 3), ("AS", MIB)])
def test_nor_one_that_runs_out_of_something_else(waiting, kind, limit, value):
    guest = waiting(memory(kind, 96))
    resource.prlimit(guest.companion_pid, getattr(resource, f"RLIMIT_{limit}"), (value, value))
    guest.go()
    assert guest.has_started(), guest.stderr()
    becomes_resident(guest, 96)


@pytest.fixture
def tmpfs(tmp_path):
    folder = tmp_path / "tmpfs"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1100M", "none", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def crowd(tmpfs):
    with open(tmpfs / "neighbour", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 100 * MIB)


@pytest.mark.parametrize("asks", [True, False], ids=["prealloc=on", "always"])
def test_after_a_full_tmpfs_qemu_goes_on_and_preallocates_if_asked(spawn, tmpfs, tmp_path, asks):
    gate = tmp_path / "gate"  # QEMU reads it once it has been let go
    os.mkfifo(gate)
    ram = memory("shared", 1024, "prealloc=on" if asks else "", tmpfs)
    args = ["-S", *ram, "-fw_cfg", f"name=opt/gate,file={gate}"]
    guest = catch_holding(lambda: spawn(args, [*ONE_WORKER, "--prealloc", "always"]))
    crowd(tmpfs)
    os.kill(guest.companion.pid, signal.SIGCONT)

    def pass_the_gate():
        assert guest.process.poll() is None, guest.stderr()
        with contextlib.suppress(OSError):
            opened = os.open(gate, os.O_WRONLY | os.O_NONBLOCK)
            (tmpfs / "neighbour").unlink()
            os.write(opened, b"go")
            os.close(opened)
            return True
        return False

    eventually(pass_the_gate)
    assert guest.has_started(), guest.stderr()
    guest.companion.finish()
    assert [backend["prealloc"] for backend in guest.qmp("query-memdev")] == [asks]
    assert (resident_bytes(guest.pid, 1024 * MIB) == 1024 * MIB) == asks
    assert len(guest.warnings()) == 1 and "filled 1 GiB" not in guest.stderr()


def test_a_limit_that_is_lowered_after_the_plan_is_heeded(waiting):
    with Cgroup("memory", 2048 * MIB) as limited:
        guest = waiting(["-m", 768], ["--prealloc", "always"], limited.place)
        try:
            limited.set_limit(400 * MIB)
            guest.go()
            assert guest.has_started(), guest.stderr()
            eventually(helpers, [])
            assert resident_bytes(guest.pid, 768 * MIB) < 16 * MIB and len(guest.warnings()) == 1
        finally:
            guest.stop()


def test_only_while_it_fills_is_the_companion_the_oom_killers_first_choice(spawn):
    def score(pid):
        return int(proc(pid, "oom_score_adj"))

    args, options = ["-S", *memory("ram", 1024)], [*ONE_WORKER, "--pin", "one-to-one"]
    guest = catch_holding(lambda: spawn(args, options, ["choom", "-n", "123", "--"]))
    scores = score(guest.companion.pid), score(guest.pid)
    os.kill(guest.companion.pid, signal.SIGCONT)
    assert scores == (1000, 123)
    assert guest.has_started(), guest.stderr()
    # It stays, to pin the vCPUs once they run.
    assert (score(guest.companion.pid), score(guest.pid)) == (123, 123)


@pytest.mark.parametrize("kind", ["ram", "memfd"])
def test_the_death_of_a_companion_that_holds_qemu_is_told_and_recorded(spawn, kind):
    with contextlib.closing(Journal()) as journal:
        journal.start()
        names = (f"try{number}" for number in range(100))

        def begin():
            name = next(names)
            guest = spawn(["-S", "-name", name, *memory(kind, 1024)], ONE_WORKER, journal.prefix)
            guest.name = name
            return guest

        guest = catch_holding(begin)
        guest.companion.kill()
        assert guest.process.wait(20) == -signal.SIGKILL
        eventually(helpers, [])
        [line] = guest.warnings()
        assert "companion" in line and "killed" in line
        [start] = journal.starts(guest.name)
        assert (start["kind"], start["reason"]) == ("refused", line)


def test_the_sentry_lives_only_while_qemu_is_held(spawn):
    args, options = ["-S", *memory("ram", 1024)], [*ONE_WORKER, "--pin", "one-to-one"]
    guest = catch_holding(lambda: spawn(args, options))
    parents = [kib(sentry, "PPid") for sentry in helpers("prealloc-sentry")]
    os.kill(guest.companion.pid, signal.SIGCONT)
    assert parents == [guest.companion.pid]
    assert guest.has_started(), guest.stderr()
    eventually(helpers, [guest.companion.pid])
    guest.companion.kill()
    assert guest.qmp("query-status") and guest.warnings() == []


@pytest.mark.parametrize("kind", ["ram", "memfd"])
def test_a_full_log_that_nobody_reads_stops_neither_guest_nor_companion(start, tmp_path, kind):
    os.mkfifo(tmp_path / "log")
    with open(os.open(tmp_path / "log", os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        while unread.write(b"x" * 4096):
            pass
        logging = ["sh", "-c", f'exec "$@" 2>{tmp_path}/log', "sh"]
        guest = start(["-S", *memory(kind, 96)], prefix=logging)
        assert resident_bytes(guest.pid, 96 * MIB) == 96 * MIB
        eventually(helpers, [])
        assert guest.qmp("query-status")
