"""A background fill that the service does for the launcher."""
import os
import signal

import pytest
from harness import MIB, PAGE, eventually, helpers, memory, pool, proc
from served import huge_inodes, slowed

BACKGROUND = ["--background-fill", "--threads", "1"]


def pages_in_file(guest):
    return os.stat(f"/proc/{guest.pid}/fd/3").st_blocks * 512 // PAGE


def page_faults(pid):
    return int(proc(pid, "stat").rsplit(")", 1)[1].split()[7])


def caught_in_mid_fill(service, spawn, pages):
    """A guest whose service is stopped with its file part full."""
    for _ in range(20):
        guest = spawn(["-S", *memory(mib=pages * PAGE // MIB)], [*service.options, *BACKGROUND])
        while pool("free") > pages - 8 and guest.process.poll() is None:
            pass
        service.process.send_signal(signal.SIGSTOP)
        if guest.has_started() and pages_in_file(guest) < pages:
            return guest
        service.process.send_signal(signal.SIGCONT)
        guest.stop()
        eventually(lambda: pool("free"), pages)
    raise AssertionError("never caught the service in its fill")


def test_the_stock_is_used_and_the_service_fills_the_rest(serve, start):
    service = serve()
    service.warm("--size", "64M")
    staged, faults = service.files(), page_faults(service.process.pid)
    guest = start(["-S", *memory(mib=1024)], [*service.options, *BACKGROUND])
    assert huge_inodes(guest.pid) == staged and "in the background" in guest.stderr()
    eventually(helpers, [])
    assert pages_in_file(guest) == 512 and not service.files()
    assert page_faults(service.process.pid) >= faults + 480


def test_stock_that_is_ready_needs_no_filler(serve, start):
    service = serve()
    service.warm(*memory())
    staged = service.files()
    guest = start(["-S", *memory()], [*service.options, *BACKGROUND])
    assert (huge_inodes(guest.pid), pages_in_file(guest), helpers()) == (staged, 32, [])


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_the_filler_takes_over_from_a_service_that_fails(serve, spawn, fate):
    service, pages = serve(), pool("free")
    guest = caught_in_mid_fill(service, spawn, pages)
    service.process.send_signal(fate)
    if fate == signal.SIGTERM:
        service.process.send_signal(signal.SIGCONT)
    eventually(lambda: pages_in_file(guest), pages)
    assert guest.qmp("query-status")


def test_a_guest_that_fills_the_pool_restarts_in_mid_fill(serve, start):
    service, pages = serve(), pool("free")
    for _ in range(10):
        guest = start(["-S", *memory(mib=pages * PAGE // MIB)], [*service.options, *BACKGROUND])
        assert "in the background" in guest.stderr()
        guest.stop()
    eventually(service.files, set())


def test_a_launch_that_cannot_start_its_filler_gets_the_stocks_pages_back(serve, start):
    service, pages = serve(), pool("free")
    service.stop()
    service.prefix = slowed("close", "/memfd:qemu-prealloc")
    service.start().warm("--size", f"{pages * PAGE // MIB // 2}M")
    no_fork = ["strace", "--daemonize", "--output=/dev/null", "--inject=clone:error=EAGAIN:when=1"]
    line = ["-S", *memory(mib=pages * PAGE // MIB)]
    guest = start(line, [*service.options, *BACKGROUND], no_fork)
    assert "prealloc-filler" in guest.stderr() and pages_in_file(guest) == pages
