"""Counting pages while a neighbour, which takes no lock, uses up its reservation."""
import mmap

from harness import MAP_HUGETLB, PAGE, eventually, mapped_pages, memory, pool, unreserved_pages


def test_the_pool_grows_by_all_that_is_missing(spawn):
    total = pool("nr")
    for _ in range(10):  # the neighbour must take a page just while the pool is being read
        with mmap.mmap(-1, unreserved_pages() * PAGE, mmap.MAP_SHARED | MAP_HUGETLB) as neighbour:
            guest = spawn(["-S", *memory()], ["--grow-pool"])
            for offset in range(0, len(neighbour), PAGE):
                neighbour[offset] = 1
            assert guest.has_started(), guest.stderr()
            assert mapped_pages(guest.pid) == 32
            guest.stop()
        eventually(lambda: pool("nr"), total)
