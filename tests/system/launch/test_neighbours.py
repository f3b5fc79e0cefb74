"""What a launch must not do to other guests and processes, or leave with them."""
import os
import shutil
import signal
import subprocess

import pytest
from companions import catch_holding
from harness import (
    MIB,
    PAGE,
    claimed_cpus,
    eventually,
    fake_qemu,
    helpers,
    memory,
    open_files,
    pool,
    reserve_the_rest,
)
from initramfs import QEMU
from qtest import SLOT, Qtest
from served import huge_inodes
from surroundings import Place, rlimit, unprivileged


@pytest.mark.parametrize("options", [None, ["--grow-pool"]], ids=["plain", "growing"])
def test_a_neighbour_that_inflates_its_balloon_during_a_start_survives(
    start, spawn, tmp_path, halting_bios, options
):
    drivers, overcommit = Qtest(tmp_path / "qtest"), pool("nr_overcommit")
    balloon = ["-device", f"virtio-balloon-pci,addr={SLOT}"]
    start([*halting_bios, *drivers.arguments, *memory("shared", 128), *balloon], None)
    drivers.accept()
    with reserve_the_rest():
        line = ["-S", *memory("file", 1024)]
        if options:
            guest = catch_holding(lambda: spawn(line, [*options, "--threads", 1]))
        drivers.inflate_balloon(64 * MIB, 32 * MIB)
        assert (pool("nr_overcommit"), pool("surplus")) == (overcommit, 0)
        if options:
            guest.companion.finish()
        else:
            guest = spawn(line, None)
        assert guest.has_started() == bool(options)
        for address in range(4 * MIB, 128 * MIB, PAGE):
            drivers("writeb", address, 1)
        guest.stop()
        eventually(helpers, [])


def behind(folder, script):
    """A place where the real QEMU is a script."""
    (folder / QEMU).write_text(
        '#!/bin/sh\ncase "$2" in *,help) exit 1; esac\n' + script.format(shutil.which(QEMU))
    )
    (folder / QEMU).chmod(0o755)
    return Place(["env", f"PATH={folder}:{os.environ['PATH']}"])


@pytest.mark.parametrize("options", [None, ["--pin", "1"]], ids=["plain", "wrapped"])
@pytest.mark.parametrize("kind", ["shared", "file"])
def test_a_scripts_side_process_keeps_nothing_of_the_guest(
    confine, tmp_path, halting_bios, kind, options
):
    place = behind(tmp_path, f'sleep 60 & echo $! >>{tmp_path}/side; exec {{}} "$@"')
    free = pool("free")
    try:
        for _ in range(2):
            guest = confine(place, [*halting_bios, *memory(kind, 2 * free)], options)
            assert guest.has_started(), guest.stderr()
            eventually(guest.masks, [{1} if options else os.sched_getaffinity(0)])
            guest.stop()
            assert pool("free") == free
            eventually(claimed_cpus, set())
            side = int((tmp_path / "side").read_text().split()[-1])
            assert open_files(side) and huge_inodes(side) == set()
    finally:
        for side in (tmp_path / "side").read_text().split():
            os.kill(int(side), signal.SIGKILL)


def test_nor_the_cpus_of_a_qemu_that_fails_to_start(confine, tmp_path):
    place = behind(tmp_path, f'sleep 60 & echo $! >{tmp_path}/side; exec {{}} "$@"')
    guest = confine(place, ["-name", "doomed", "-drive", "file=/no/such/disk"], ["--pin", "1"])
    try:
        assert guest.process.wait(20) == 1
        eventually(claimed_cpus, set())
    finally:
        os.kill(int((tmp_path / "side").read_text()), signal.SIGKILL)


@pytest.mark.parametrize("options", [None, ["--pin", "1"]], ids=["plain", "wrapped"])
def test_a_stopped_helper_keeps_no_cpu_after_its_guest(start, halting_bios, options):
    line = [*halting_bios, "-smp", "1,maxcpus=2,sockets=2"]
    guest = start(line, options)
    eventually(guest.masks, [{1} if options else os.sched_getaffinity(0)])
    stopped = helpers()
    assert bool(stopped) == bool(options)
    try:
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        guest.stop()
        eventually(claimed_cpus, set())
        start(line, options)
    finally:
        for pid in set(stopped) & set(helpers()):
            os.kill(pid, signal.SIGKILL)


def test_a_keeper_that_is_killed_in_mid_fill_leaves_overcommit_alone(spawn):
    overcommit, total = pool("nr_overcommit"), pool("nr")
    try:
        with reserve_the_rest():
            line = ["-S", *memory("file", 1024)]
            guest = catch_holding(lambda: spawn(line, ["--grow-pool", "--threads", 1]))
            for pid in [*helpers(), guest.pid]:
                os.kill(pid, signal.SIGKILL)
            guest.stop()
            assert pool("nr_overcommit") == overcommit
    finally:
        subprocess.run(["sysctl", "-qw", f"vm.nr_hugepages={total}"], check=True)


def test_the_launcher_does_not_use_up_a_shared_limit_on_threads_to_count_it(public):
    place = rlimit("NPROC", 24, unprivileged(public))
    strace = ["strace", "-qq", "-e", "clone,clone3,execve", "-o", public / "trace"]
    command = [*place.prefix, *strace, place.launcher, fake_qemu(public, ":", QEMU)]
    subprocess.run([*command, "-m", "32", "-mem-prealloc"], preexec_fn=place.enter, check=True)
    calls = (public / "trace").read_text()
    assert calls.count("execve(") >= 2 and calls.count("CLONE_THREAD") == 0
