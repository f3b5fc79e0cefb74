"""Which guests and vCPUs `status` finds."""
import json
import os

import pytest
from harness import PAGE, launcher, memory


pytestmark = pytest.mark.main_job

ALL = os.sched_getaffinity(0)
FIRST = min(ALL)


@pytest.mark.parametrize("name", ["web,debug-threads=on", "web,debug-threads=off"])
def test_status_finds_the_vcpus_of_a_qemu_that_we_did_not_start(start, halting_bios, name):
    guest = start(
        [*halting_bios, "-name", name, "-smp", "3", "-object", "iothread,id=io", *memory()], None
    )
    threads = guest.vcpu_threads()
    for thread in threads[1:]:
        os.sched_setaffinity(thread, {FIRST})
    status = json.loads(launcher("status", "--json", guest.pid).stdout)
    [seen] = status["guests"]
    assert (status["format"], seen["pid"], seen["name"]) == (1, guest.pid, "web")
    assert [(v["index"], v["thread"], set(v["cpus"])) for v in seen["vcpus"]] == [
        (0, threads[0], ALL),
        (1, threads[1], {FIRST}),
        (2, threads[2], {FIRST}),
    ]
    assert {"node": 0, "page_size": PAGE, "pages": 32, "transparent_huge_bytes": 0} in seen[
        "memory"
    ]
    assert "pinned-twice" in [finding["kind"] for finding in status["findings"]]
    assert f"CPU {FIRST} is pinned twice" in launcher("status", "web").stdout


def test_status_names_a_guest_that_is_not_there():
    result = launcher("status", "no-such-guest")
    assert result.returncode == 125 and "no-such-guest" in result.stderr


@pytest.mark.parametrize("kind", ["ram", "small-memfd", "shared"])
@pytest.mark.parametrize("options", [None, []], ids=["plain", "wrapped"])
def test_qemus_own_memory_is_not_the_guests(start, halting_bios, kind, options):
    large_allocation = ["-chardev", "ringbuf,id=log,size=32M"]
    guest = start([*halting_bios, *large_allocation, *memory(kind)], options)
    [seen] = json.loads(launcher("status", "--json", guest.pid).stdout)["guests"]
    [ram] = seen["memory"]
    # The kernel leaves out a page that it is just moving.
    assert 62 << 20 <= ram["pages"] * ram["page_size"] <= 64 << 20
