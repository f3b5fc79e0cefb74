"""--grow-pool on one node."""
import contextlib
import signal

import pytest
from companions import BACKGROUND, catch_holding, filled_bytes
from harness import (
    MIB,
    POOL,
    eventually,
    helpers,
    mapped_pages,
    memory,
    pool,
    reserve_the_rest,
)

GROW = ["--grow-pool", "--socket", "none"]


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


@contextlib.contextmanager
def overcommit(pages):
    file = POOL / "nr_overcommit_hugepages"
    old = file.read_text()
    file.write_text(str(pages))
    try:
        yield
    finally:
        file.write_text(old)


@pytest.mark.parametrize("kind", ["shared", "file", "memfd"])
def test_only_what_is_missing_is_added(start, kind):
    with reserve_the_rest(but=20):
        before, reserved = counts(), pool("resv")
        guest = start(["-S", *memory(kind, 128)], GROW)
        assert (counts(), mapped_pages(guest.pid)) == (grown(before, 44), 64)
        assert pool("resv") == pool("free") == reserved
        guest.stop()
        eventually(counts, before)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_guest_that_is_killed_in_mid_fill_leaves_the_pool_as_it_was(before, spawn, how):
    def grower():
        eventually(counts, before)
        return spawn(["-S", *memory("file", 1024)], [*GROW, "--threads", 1])

    guest = catch_holding(grower)
    assert counts() == grown(before, 512)
    guest.process.send_signal(how)
    guest.companion.finish()
    eventually(lambda: (counts(), helpers()), (before, []))


def test_the_administrators_overcommit_is_kept(before, start):
    with overcommit(7):
        guest = start(["-S", *memory("file", 128)], GROW)
        assert (pool("nr_overcommit"), mapped_pages(guest.pid)) == (7, 64)
        guest.stop()
        eventually(counts, {**before, "nr_overcommit": 7})


def test_two_growers_at_once_each_add_their_own(before, spawn):
    guests = [spawn(["-S", *memory("file", mib)], GROW) for mib in (256, 128)]
    assert [guest.has_started() and mapped_pages(guest.pid) for guest in guests] == [128, 64]
    assert counts() == grown(before, 192)
    guests[0].stop()
    eventually(counts, grown(before, 64))


def test_a_background_fill_has_its_pool_grown_first(before, start):
    guest = start(["-S", *memory("file", 128)], [*BACKGROUND, "--grow-pool"])
    assert counts() == grown(before, 64) and "filling 128 MiB" in guest.stderr()
    eventually(lambda: filled_bytes(guest.pid), 128 * MIB)
