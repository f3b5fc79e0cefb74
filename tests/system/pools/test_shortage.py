"""Shortages that one node can show. Those of cgroups and cpusets are in the lab."""
import fcntl
import mmap
import os
import signal
import subprocess

import pytest
from harness import (
    HUGE,
    LAUNCHER,
    MAP_HUGETLB,
    NODE_POOL,
    PAGE,
    SAY_FILLED_KIB,
    eventually,
    fake_qemu,
    launcher,
    mapped_pages,
    memory,
    pages_in_use,
    pool,
    stop_mid_fill,
)

pytestmark = pytest.mark.main_job


def refusal(tmp_path, *args):
    before = pages_in_use()
    result = launcher(fake_qemu(tmp_path, "echo started"), *args)
    assert (result.returncode, result.stdout, pages_in_use()) == (125, "", before)
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


def test_a_short_node_and_the_remedy_it_gives(tmp_path):
    free, total = pool("free"), pool("nr")
    args = memory(mib=2 * (free + 3), more="prealloc=on,host-nodes=0,policy=bind")
    line = refusal(tmp_path, *args)
    assert f"backend m needs {free + 3} pages of 2 MiB on node 0, but {free} are free" in line
    try:
        subprocess.run(line.split("'")[1], shell=True, check=True)
        assert launcher("true", *args).returncode == 0
    finally:
        (NODE_POOL / "nr_hugepages").write_text(str(total))


def test_pages_reserved_by_another_process(tmp_path):
    with mmap.mmap(-1, (pool("free") - 10) * PAGE, mmap.MAP_SHARED | MAP_HUGETLB):
        line = refusal(tmp_path, *memory())
    assert "needs 32 pages of 2 MiB on node 0, but 10 are free, as other processes have res" in line


def test_the_mounts_quota(tmp_path, mount):
    folder = mount("size=20M")
    line = refusal(tmp_path, *memory("file", path=folder))
    assert f"on node 0, but 10 are free under the quota of 20 MiB on the mount {folder}" in line


def test_pages_set_aside_for_the_mount_are_not_a_shortage(start, mount):
    folder = mount(f"min_size={pool('free') * PAGE}")
    guest = start(["-S", *memory("file", path=folder)])
    assert mapped_pages(guest.pid) == 32 and guest.warnings() == []
    guest.stop()


def test_a_named_files_own_reservation_is_not_a_shortage(named_file, start):
    pages = pool("free")
    with open(named_file, "w+b") as file:
        file.truncate(pages * PAGE)
        mmap.mmap(file.fileno(), pages * PAGE).close()
    args = memory("file", 2 * pages, "share=on,prealloc=on", named_file)
    assert pool("resv") == pages
    for _ in ("with its holes", "and once it is full"):
        start(["-S", *args]).stop()
        assert pool("free") == 0


def test_a_node_that_does_not_exist(tmp_path):
    line = refusal(tmp_path, *memory(more="prealloc=on,host-nodes=77,policy=bind"))
    assert "this host has no node 77" in line


@pytest.mark.parametrize("options", [[], ["--no-handover"]], ids=["fill", "delegate"])
def test_of_two_that_do_not_both_fit_exactly_one_starts(spawn, options):
    pages = pool("free") * 2 // 3
    for _ in range(8):
        rivals = [spawn(["-S", *memory(mib=2 * pages)], options) for _ in range(2)]
        winners = [guest for guest in rivals if guest.has_started()]
        assert [mapped_pages(guest.pid) for guest in winners] == [pages]
        assert [guest.process.wait() for guest in rivals if guest not in winners] == [125]
        winners[0].stop()


def test_a_stuck_lock_holder_is_passed_with_a_warning(tmp_path):
    holder = os.open(NODE_POOL, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    result = launcher(fake_qemu(tmp_path, SAY_FILLED_KIB), *memory())
    os.close(holder)
    assert result.returncode == 0
    assert "no progress for 5 s" in result.stderr and int(result.stdout) == 64 << 10


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_the_fill_leaves_nothing(how):
    before, total = pages_in_use(), pool("nr")
    command = [
        LAUNCHER,
        "--threads",
        "1",
        "--grow-pool",
        "--pin",
        "one-to-one",
        "true",
        *memory("file", 2 * (pool("free") + 8), "share=on,prealloc=on"),
    ]

    def begin():
        eventually(lambda: pool("nr"), total)
        return subprocess.Popen(
            command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )

    process = stop_mid_fill(begin)
    process.send_signal(how)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == -how
    eventually(pages_in_use, before)
    assert os.listdir(HUGE) == []
