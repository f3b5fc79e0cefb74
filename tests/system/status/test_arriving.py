"""While smaps or numa_maps is read, Linux skips a postcopy's discard of private hugepages."""
import json
import re
import subprocess

import pytest
from harness import LAUNCHER, launcher, memory, plan
from initramfs import QEMU

INCOMING = ["-incoming", "defer"]


@pytest.fixture
def page_walks(tmp_path):
    """The files of a guest, among those that walk its pages, that a command opens."""

    def watch(guest, *command):
        trace = tmp_path / "trace"
        tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=openat", "-o", trace]
        subprocess.run([*tracing, LAUNCHER, *command], capture_output=True, check=False)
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
    ],
    ids=["mem-path", "private-memfd", "shared", "memfd", "ram"],
)
def test_only_private_hugepages_are_left_unread(start, ram, is_read):
    target = start([*ram, *INCOMING], None)
    [seen] = json.loads(launcher("status", "--json", target.pid).stdout)["guests"]
    assert bool(seen["memory"]) is is_read
    assert ("could harm a migration" in launcher("status", target.pid).stdout) is not is_read
    [planned], [expected] = plan(target.pid)["backends"], plan(QEMU, *ram)["backends"]
    assert (planned["size"], planned["page_size"]) == (expected["size"], expected["page_size"])
