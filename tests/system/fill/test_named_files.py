"""A file on hugetlbfs that the line names is QEMU's to make, and keeps its data."""
import mmap
import os

import pytest
from harness import MIB, PAGE, launcher, mapped_pages, memory, proc
from initramfs import QEMU


pytestmark = pytest.mark.main_job


def test_a_named_file_keeps_its_data_and_gets_its_holes_filled(start, named_file):
    with open(named_file, "w+b") as file:
        file.truncate(64 * MIB)
        with mmap.mmap(file.fileno(), 64 * MIB) as view:
            view[5 * PAGE : 5 * PAGE + 8] = b"precious"
    inode = named_file.stat().st_ino
    guest = start(["-S", *memory(more="", path=named_file)])
    assert f"mem-path={named_file},share=on," in proc(guest.pid, "cmdline")
    guest.qmp("quit")
    guest.process.wait()
    assert (named_file.stat().st_ino, named_file.stat().st_blocks * 512) == (inode, 64 * MIB)
    assert named_file.read_bytes() == bytes(5 * PAGE) + b"precious" + bytes(27 * PAGE - 8)


def test_a_new_named_file_is_made_as_qemu_would_make_it(start, named_file):
    modes = []
    for options in ([], None):
        start(["-S", *memory("file", more="share=on,prealloc=on", path=named_file)], options).stop()
        status = named_file.stat()
        modes.append((status.st_mode, status.st_size, status.st_blocks))
        named_file.unlink()
    assert modes[0] == modes[1]


def test_a_named_file_that_is_too_short_is_not_lengthened(named_file):
    with open(named_file, "wb") as file:
        file.truncate(PAGE)
    result = launcher(QEMU, "-display", "none", *memory(more="", path=named_file))
    assert (result.returncode, named_file.stat().st_size) == (1, PAGE)


@pytest.mark.parametrize("exists", [False, True], ids=["new", "with-holes"])
def test_a_named_file_is_left_as_by_plain_qemu_after_a_failed_start(spawn, named_file, exists):
    def left(options):
        if exists:
            with open(named_file, "w+b") as file:
                file.truncate(64 * MIB)
                os.posix_fallocate(file.fileno(), 5 * PAGE, PAGE)
        args = [*memory(path=named_file), "-drive", "file=/no/such/disk,if=none"]
        assert spawn(args, options).process.wait(60) == 1
        blocks = named_file.stat().st_blocks if named_file.exists() else None
        named_file.unlink(missing_ok=True)
        return blocks

    assert left([]) == left(None) == (PAGE // 512 if exists else None)


def test_a_named_file_is_filled_in_place(start, named_file):
    guest = start(["-S", *memory(path=named_file)])
    assert (named_file.stat().st_blocks * 512, mapped_pages(guest.pid)) == (64 * MIB, 32)
    assert [backend["prealloc"] for backend in guest.qmp("query-memdev")] == [False]
