"""While smaps or numa_maps is read, Linux skips a postcopy's discard of private hugepages."""
import json
import re
import subprocess

import pytest
from harness import HUGE, LAUNCHER, MIB, PAGE, launcher, memory, plan
from initramfs import QEMU
from surroundings import after_mounting

INCOMING = ["-incoming", "defer"]


@pytest.fixture
def page_walks(tmp_path):
    """The files of a guest, among those that walk its pages, that a command opens."""

    def watch(guest, *command):
        trace = tmp_path / "trace"
        tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=openat", "-o", trace]
        result = subprocess.run([*tracing, LAUNCHER, *command], capture_output=True, check=False)
        assert result.stdout and result.returncode in (0, 1), result.stderr
        return set(re.findall(rf'"/+proc/{guest.pid}/(smaps|numa_maps)"', trace.read_text()))

    return watch


@pytest.mark.parametrize(
    "command", ["status", "status --prometheus", "doctor", "plan {}", "bench start --runs 1 {}"]
)
@pytest.mark.parametrize("options", [None, []], ids=["plain", "wrapped"])
def test_no_command_walks_the_pages_of_an_arriving_guest(start, page_walks, command, options):
    resident = start(["-S", *memory("file")], options)
    assert page_walks(resident, *command.format(resident.pid).split()) == {"smaps", "numa_maps"}
    resident.stop()
    target = start([*memory("file"), *INCOMING], options)
    assert page_walks(target, *command.format(target.pid).split()) == set()


@pytest.mark.parametrize(
    "ram, is_read",
    [
        (memory("mem-path"), False),
        (memory("memfd", more="prealloc=on,share=off"), False),
        (memory("shared"), True),
        (memory("memfd"), True),
        (memory("ram"), True),
        (memory("file", path="/dev/shm"), True),
        (memory("small-memfd", more="prealloc=on,share=off"), True),
    ],
    ids=["mem-path", "private-memfd", "shared", "memfd", "ram", "private-tmpfs", "private-small"],
)
def test_only_private_hugepages_are_left_unread(start, ram, is_read):
    target = start([*ram, *INCOMING], None)
    [seen] = json.loads(launcher("status", "--json", target.pid).stdout)["guests"]
    assert bool(seen["memory"]) is is_read
    assert ("a migration could be harmed" in launcher("status", target.pid).stdout) is not is_read
    [planned], [expected] = plan(target.pid)["backends"], plan(QEMU, *ram)["backends"]
    assert (planned["size"], planned["page_size"]) == (expected["size"], expected["page_size"])


def test_hot_plugged_hugepages_are_left_unread_too(start, page_walks):
    target = start(["-m", "64,slots=1,maxmem=1G", *INCOMING], None)
    assert page_walks(target, "status") == {"smaps", "numa_maps"}
    backend = {"qom-type": "memory-backend-file", "mem-path": str(HUGE), "size": 32 * MIB}
    target.qmp("object-add", id="d", **backend)
    assert page_walks(target, "status") == set()


def test_a_mount_that_only_the_guest_has(confine, page_walks, tmp_path):
    (folder := tmp_path / "pages").mkdir()
    place = after_mounting(f"mount -t hugetlbfs none {folder}")
    target = confine(place, [*memory("file", path=folder), *INCOMING], None)
    assert target.has_started(), target.stderr()
    assert page_walks(target, "status") == set()
    assert plan(target.pid)["backends"][0]["page_size"] == PAGE
