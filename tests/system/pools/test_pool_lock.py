"""A wait for the pools' lock follows its holder's progress, and no one else's."""
import contextlib
import fcntl
import mmap
import os
import struct
import subprocess
import threading
import time

import pytest
from harness import (
    LAUNCHER,
    NODE_POOL,
    PAGE,
    eventually,
    fake_qemu,
    helpers,
    launcher,
    memory,
    pool,
)


MAP_HUGETLB = 0x40000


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
