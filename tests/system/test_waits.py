"""Every wait follows the very thing that it waits for, and ends."""
import contextlib
import fcntl
import mmap
import os
import signal
import struct
import subprocess
import threading
import time

import pytest
from harness import (
    LAUNCHER,
    MIB,
    NODE_POOL,
    PAGE,
    copy_programs,
    eventually,
    fake_qemu,
    helpers,
    launcher,
    mapped_pages,
    memory,
    pool,
)

MAP_HUGETLB = 0x40000
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def hugepages(count):
    return mmap.mmap(-1, count * PAGE, flags=mmap.MAP_PRIVATE | MAP_HUGETLB)


@contextlib.contextmanager
def every(seconds, action):
    stop = threading.Event()

    def repeat():
        count = 0
        while not stop.wait(seconds):
            action(count := count + 1)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def pool_lock():
    holder = os.open(NODE_POOL, os.O_RDONLY)
    yield holder
    os.close(holder)


def is_free(holder):
    try:
        fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(holder, fcntl.LOCK_UN)
    return True


def test_a_neighbours_page_faults_are_not_the_holders_progress(pool_lock):
    fcntl.flock(pool_lock, fcntl.LOCK_EX)
    with hugepages(400) as ram, every(0.5, lambda n: ram.__setitem__(n * PAGE, 1)):
        result = launcher("true", *memory())
    assert result.returncode == 0 and "without the lock" in result.stderr


def test_a_holder_that_gets_on_is_waited_for(pool_lock, spawn):
    def mark(kind, first, count):
        fcntl.fcntl(pool_lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, first, count, 0))

    fcntl.flock(pool_lock, fcntl.LOCK_EX)
    free = pool("free")
    with every(0.5, lambda n: (mark(fcntl.F_UNLCK, 0, 0), mark(fcntl.F_RDLCK, n, 1))):
        guest = spawn(["-S", *memory()])
        time.sleep(7)
        assert pool("free") == free
    fcntl.flock(pool_lock, fcntl.LOCK_UN)
    assert guest.has_started() and "without the lock" not in guest.stderr()


def test_a_neighbour_does_not_make_the_lock_helper_let_go(pool_lock, tmp_path):
    slow = fake_qemu(tmp_path, "echo up; exec sleep 60")
    with subprocess.Popen(
        [LAUNCHER, "--no-handover", slow, *memory()], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            with hugepages(64) as ram:
                ram[::PAGE] = b"x" * 64
                time.sleep(0.5)
                assert not is_free(pool_lock)
        finally:
            process.kill()


@pytest.mark.parametrize("more", ["prealloc=on", "prealloc=off"])
def test_a_neighbour_does_not_make_it_linger(pool_lock, spawn, tmp_path, more):
    os.mkfifo(tmp_path / "go")
    late = fake_qemu(tmp_path, f'read go <{tmp_path}/go; exec qemu-system-x86_64 "$@"')
    line = [LAUNCHER, "--no-handover", "--grow-pool", late, "-S", "-display", "none"]
    with hugepages(200) as busy:
        ram = hugepages(64)
        ram[::PAGE] = b"x" * 64
        with subprocess.Popen([*line, *memory(more=more)]) as process:
            try:
                with open(tmp_path / "go", "w") as go:
                    assert helpers("prealloc-lock")
                    ram.close()
                    go.write("go\n")
                with every(1, lambda n: busy.__setitem__(n * PAGE, 1)):
                    eventually(lambda: is_free(pool_lock))
                assert process.poll() is None
            finally:
                process.kill()


@pytest.mark.parametrize("unchanged", [[], ["-set", "device.none.memdev=x"]], ids=["ours", "as-is"])
def test_a_paused_service_that_holds_the_pages_is_waited_for(serve, tmp_path, unchanged):
    service = serve()
    mib = pool("free") * PAGE // MIB
    service.warm("--size", f"{mib}M")
    taker = fake_qemu(tmp_path, f"cat {NODE_POOL}/free_hugepages")
    service.process.send_signal(signal.SIGSTOP)
    with subprocess.Popen(
        [LAUNCHER, *service.options, taker, *memory(mib=mib), *unchanged],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert "waiting up to 40 s" in process.stderr.readline()
            time.sleep(3)
        finally:
            service.process.send_signal(signal.SIGCONT)
        assert int(process.stdout.read()) == (mib * MIB // PAGE if unchanged else 0)
        assert process.wait() == 0
    assert not service.files()


def test_a_paused_service_is_not_waited_for_where_its_stock_could_not_help(serve):
    service = serve()
    service.process.send_signal(signal.SIGSTOP)
    result = launcher(*service.options, "true", *memory(mib=2 * pool("nr") + 2))
    assert result.returncode == 125 and "waiting" not in result.stderr


def test_plan_and_run_agree_that_a_user_cannot_grow_the_pool(public):
    copy = copy_programs(public)
    line = ["--grow-pool", "--socket", "none", "true", *memory(mib=2 * pool("free") + 2)]
    planned, ran = (
        subprocess.run([*NOBODY, copy, verb, *line], capture_output=True, text=True, check=False)
        for verb in ("plan", "run")
    )
    assert (planned.returncode, ran.returncode) == (125, 125)
    assert planned.stderr == ran.stderr and "only root" in ran.stderr


def test_grow_pool_spares_kept_stock_and_adds_only_what_is_missing(serve, start):
    service = serve("[guest.kept]\nkeep-warm = true\n")
    total, free = pool("nr"), pool("free")
    start(["-S", "-name", "kept", *memory(mib=2 * (free - 10))], service.options).stop()
    eventually(service.stock, [("kept", "ready", free - 10)])
    files = service.files()
    guest = start(["-S", *memory()], [*service.options, "--grow-pool"])
    assert (mapped_pages(guest.pid), pool("nr"), pool("free")) == (32, total + 22, 0)
    assert service.files() == files and service.stock() == [("kept", "ready", free - 10)]


def test_a_paused_service_is_waited_for_even_where_qemu_takes_the_pages(serve, spawn):
    service = serve()
    service.warm("--size", f"{2 * pool('free')}M")
    service.process.send_signal(signal.SIGSTOP)
    guest = spawn(["-S", *memory(more="prealloc=off")], service.options)
    eventually(lambda: "waiting up to" in guest.stderr())
    service.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and pool("resv") == 32


def test_a_paused_service_is_waited_for_where_only_it_can_grow_the_pool(serve, spawn):
    service, total = serve(), pool("nr")
    read_only = ["unshare", "--mount", "sh", "-c", 'mount -o remount,bind,ro /sys; exec "$@"', "sh"]
    service.process.send_signal(signal.SIGSTOP)
    line = ["-S", *memory(mib=2 * pool("free") + 2)]
    guest = spawn(line, [*service.options, "--grow-pool"], read_only)
    eventually(lambda: "waiting up to" in guest.stderr())
    service.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and pool("nr") == total + 1
