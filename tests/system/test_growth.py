"""--grow-pool on one node, where the fill itself takes surplus pages and they are then kept."""
import contextlib
import fcntl
import os
import signal

import pytest
from fillers import BACKGROUND, filled_bytes
from harness import (
    MIB,
    NODE_POOL,
    POOL,
    eventually,
    helpers,
    launcher,
    mapped_pages,
    memory,
    pool,
    reserve_the_rest,
    stop_mid_fill,
)

GROW = ["--grow-pool", "--socket", "none"]
SIZE, PAGES = 512, 256


def counts():
    return {name: pool(name) for name in ("nr", "surplus", "nr_overcommit")}


def grown(before, pages):
    return {**before, "nr": before["nr"] + pages}


@pytest.fixture
def before(nothing_left_behind):
    """The pool's counts, with no page left to have. They must be the same after the test."""
    with reserve_the_rest():
        found = counts()
        yield found
    eventually(counts, found)


@pytest.fixture
def stopped_grower(before, spawn):
    """Makes a guest whose launcher is stopped in the middle of its growth."""

    def make():
        guests = []

        def start():
            eventually(lambda: (counts()["surplus"], helpers()), (0, []))
            guests.append(spawn(["-S", *memory("file", SIZE)], [*GROW, "--threads", 1]))
            return guests[-1].process

        stop_mid_fill(start)
        return guests[-1]

    return make


@contextlib.contextmanager
def overcommit(pages):
    file = POOL / "nr_overcommit_hugepages"
    old = file.read_text()
    file.write_text(str(pages))
    try:
        yield
    finally:
        file.write_text(old)


def test_the_fill_takes_surplus_pages_which_end_persistent(before, stopped_grower):
    guest = stopped_grower()
    assert pool("surplus") >= 32 and pool("nr") - pool("surplus") == before["nr"]
    guest.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and "warning" not in guest.stderr()
    assert (counts(), mapped_pages(guest.pid)) == (grown(before, PAGES), PAGES)
    guest.stop()
    eventually(counts, before)


@pytest.mark.parametrize("kind", ["file", "memfd"])
def test_only_what_is_missing_is_added(start, kind):
    with reserve_the_rest(but=20):
        before, reserved = counts(), pool("resv")
        guest = start(["-S", *memory(kind, 128)], GROW)
        assert (counts(), mapped_pages(guest.pid)) == (grown(before, 44), 64)
        assert pool("resv") == pool("free") == reserved
        guest.stop()
        eventually(counts, before)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_launcher_that_is_killed_in_mid_fill_leaves_pool_and_overcommit(
    before, stopped_grower, how
):
    guest = stopped_grower()
    assert pool("nr_overcommit") == before["nr_overcommit"] + PAGES
    guest.process.send_signal(how)
    guest.process.send_signal(signal.SIGCONT)
    eventually(lambda: (counts(), helpers()), (before, []))


def test_the_administrators_overcommit_is_kept(before, start):
    with overcommit(7):
        guest = start(["-S", *memory("file", 128)], GROW)
        assert (pool("nr_overcommit"), mapped_pages(guest.pid)) == (7, 64)
        guest.stop()
        eventually(counts, {**before, "nr_overcommit": 7})


@pytest.mark.usefixtures("before")
def test_another_launch_does_not_count_on_the_raised_overcommit(stopped_grower):
    stopped_grower()
    result = launcher("plan", "--socket", "none", "qemu-system-x86_64", *memory("file", 16))
    assert result.returncode != 0 and "needs 8 pages" in result.stdout + result.stderr


def test_two_growers_at_once_each_add_their_own(before, spawn):
    guests = [spawn(["-S", *memory("file", mib)], GROW) for mib in (256, 128)]
    assert [guest.has_started() and mapped_pages(guest.pid) for guest in guests] == [128, 64]
    assert counts() == grown(before, 192)
    guests[0].stop()
    eventually(counts, grown(before, 64))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_keeper_that_is_killed_in_mid_fill_costs_neither_guest_nor_overcommit(
    before, stopped_grower, how
):
    guest = stopped_grower()
    [keeper] = helpers("prealloc-keeper")
    os.kill(keeper, how)
    guest.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and counts() == grown(before, PAGES)


def test_a_keeper_that_is_stopped_is_given_up_and_leaves_nothing(before, stopped_grower):
    guest = stopped_grower()
    [keeper] = helpers("prealloc-keeper")
    os.kill(keeper, signal.SIGSTOP)
    try:
        guest.process.send_signal(signal.SIGCONT)
        guest.socket.settimeout(150)
        assert guest.has_started() and mapped_pages(guest.pid) == PAGES
    finally:
        os.kill(keeper, signal.SIGCONT)
    eventually(counts, grown(before, PAGES))


def test_overcommit_is_lowered_while_another_keeper_has_its_turn(before, spawn):
    with open(NODE_POOL.parents[1] / "compact", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        guest = spawn(["-S", *memory("file", 128)], GROW)
        eventually(counts, {**grown(before, 64), "surplus": 64})
    assert guest.has_started() and counts() == grown(before, 64)


def test_a_background_fill_has_its_pool_grown_first(before, start):
    guest = start(["-S", *memory("file", 128)], [*BACKGROUND, "--grow-pool"])
    assert counts() == grown(before, 64) and "filling 128 MiB" in guest.stderr()
    eventually(lambda: filled_bytes(guest.pid), 128 * MIB)
