"""A background fill under a real libvirtd."""
import pytest
from companions import fill_status, filled_bytes
from harness import MIB, eventually, mapped_pages, pages_in_use, unreserved_pages
from virt import BOUND, FILE, MEMFD, cells


@pytest.mark.parametrize(
    "layout", [FILE, MEMFD + cells(256) + BOUND], ids=["file", "memfd-cells-numatune"]
)
def test_a_guest_is_filled_behind_its_start_and_boots(define, configure, layout):
    configure("background-fill = true\n")
    before = pages_in_use()
    guest = define(extra=layout, linux=True)
    guest.do("start", "--paused")
    eventually(lambda: fill_status(guest.pid)[0]["state"], "full")
    assert pages_in_use() - before == 128 == mapped_pages(guest.pid)
    eventually(lambda: "the background fill of 256 MiB is complete" in guest.log())
    guest.do("resume")
    guest.wait_until_alive()


def test_a_guest_that_fills_the_pool_is_destroyed_and_started_at_once(define, configure):
    configure("background-fill = true\nthreads = 1\n")
    mib = 2 * unreserved_pages()
    guest = define(mib=mib)
    for _ in range(3):
        guest.do("start", "--paused")
        assert guest.is_filled_by_us() and unreserved_pages() == 0
        guest.do("destroy")
    guest.do("start", "--paused")
    eventually(lambda: filled_bytes(guest.pid), mib * MIB)
