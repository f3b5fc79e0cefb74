"""Pages that --grow-pool has added leave the pool when the guest ends, however it ends."""
import subprocess

import pytest
from companions import kib
from harness import (
    POOL,
    eventually,
    helpers,
    mapped_pages,
    memory,
    open_files,
    pool,
    reserve_the_rest,
)
from surroundings import Cgroup, pid_namespace


@pytest.fixture
def dry_pool():
    """The size of a pool with no page to spare. What a test leaks is taken out again."""
    size = pool("nr")
    with reserve_the_rest():
        yield size
    eventually(lambda: helpers("prealloc-keeper"), [])
    (POOL / "nr_hugepages").write_text(str(size))


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
@pytest.mark.parametrize("controller", ["pids", None], ids=["pids", "v2"])
def test_grown_pages_come_back_when_the_cgroup_is_killed(
    dry_pool, serve, confine, controller, served
):
    with Cgroup(controller) as cgroup:
        try:
            options = ["--grow-pool", *(serve().options if served else [])]
            guest = confine(cgroup.place, ["-S", *memory()], options)
            assert guest.has_started(), guest.stderr()
            assert (pool("nr"), mapped_pages(guest.pid)) == (dry_pool + 32, 32)
        finally:
            eventually(cgroup.kill)
    eventually(lambda: pool("nr"), dry_pool, seconds=10)


@pytest.mark.parametrize("own_proc", [True, False], ids=["own-proc", "host-proc"])
def test_growth_in_a_pid_namespace_warns_at_the_start(dry_pool, confine, own_proc):
    guest = confine(pid_namespace(own_proc), ["-S", *memory()], ["--grow-pool"])
    assert guest.has_started() and pool("nr") == dry_pool + 32, guest.stderr()
    assert "PID namespace" in guest.stderr()


def test_growth_in_a_pid_namespace_is_undone_by_the_service(dry_pool, serve, confine):
    guest = confine(pid_namespace(True), ["-S", *memory()], ["--grow-pool", *serve().options])
    assert guest.has_started() and pool("nr") == dry_pool + 32, guest.stderr()
    assert guest.warnings() == []
    guest.stop()
    eventually(lambda: pool("nr"), dry_pool, seconds=10)


def test_no_growth_in_a_pid_namespace_draws_no_warning(confine):
    guest = confine(pid_namespace(True), ["-S", *memory()], ["--grow-pool"])
    assert guest.has_started() and guest.warnings() == []


def test_a_keeper_that_cannot_read_its_lifeline_still_ends(dry_pool, start, tmp_path):
    guest = start(["-S", *memory()], ["--grow-pool", "--socket", "none"])
    [keeper] = helpers("prealloc-keeper")
    pipes = [f"--trace-path={name}" for name in open_files(keeper).values() if "pipe:" in name]
    failing = ["strace", "-qq", "-o", "/dev/null", "--inject=read:error=EIO", *pipes]
    with subprocess.Popen([*failing, "-p", str(keeper)]) as strace:
        try:
            eventually(lambda: kib(keeper, "TracerPid"), strace.pid)
            guest.stop()
            eventually(lambda: (helpers("prealloc-keeper"), pool("nr")), ([], dry_pool))
        finally:
            strace.kill()
