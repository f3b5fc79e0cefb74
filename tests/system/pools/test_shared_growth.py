"""Grown pages that a second guest has taken."""
import time

import pytest
from harness import eventually, mapped_pages, memory, pool


pytestmark = pytest.mark.main_job


def test_grown_pages_stay_until_their_last_user_ends(start):
    total, free = pool("nr"), pool("free")
    hog = start(["-S", *memory(mib=2 * free)])
    grower = start(["-S", "-daemonize", *memory()], ["--grow-pool"])
    time.sleep(0.2)
    assert (pool("nr"), pool("surplus"), mapped_pages(grower.pid)) == (total + 32, 0, 32)
    hog.stop()
    grower.stop()
    eventually(lambda: pool("nr"), total)
