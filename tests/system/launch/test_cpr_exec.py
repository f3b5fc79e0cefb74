"""A QEMU that execs its successor through the launcher keeps its CPUs and is never refused."""
import os
import shlex

import pytest
from harness import LAUNCHER, claimed_cpus, eventually, fake_qemu, launcher, memory, plan, proc
from initramfs import QEMU


ALL = os.sched_getaffinity(0)
ONE_TO_ONE = ["--pin", "one-to-one"]
AFTER_CPR_EXEC = {**os.environ, "QEMU_CPR_EXEC_STATE": "99"}


def through_cpr_exec(folder, options, front=""):
    """A prefix under which a first QEMU execs the same line again, its descriptors still open."""
    first = folder / QEMU
    first.write_text(
        '#!/bin/bash\ncase "$2" in *,help) exit 1; esac\n'
        f'export QEMU_CPR_EXEC_STATE=99; eval "exec {front} $AGAIN"\n'
    )
    first.chmod(0o755)
    ours = shlex.join([LAUNCHER, *map(str, options)])
    return ["bash", "-c", f'AGAIN=$(printf "%q " {ours} "$@") exec {ours} {first} "${{@:2}}"', "-"]


@pytest.mark.parametrize("narrowed", [False, True], ids=["whole-mask", "main-loops-mask"])
@pytest.mark.parametrize("pin", ["one-to-one", "0", "1"])
def test_cpr_exec_keeps_the_guests_cpus(start, tmp_path, halting_bios, pin, narrowed):
    [vcpu] = plan("--pin", pin, QEMU)["vcpus"]
    cpus = set(vcpu["cpus"])
    # It is the main loop that execs, and by then that has been moved off the dedicated CPUs.
    front = f"taskset -c {','.join(map(str, ALL - cpus))}" if narrowed else ""
    guest = start(halting_bios, None, through_cpr_exec(tmp_path, ["--pin", pin], front))
    assert "QEMU_CPR_EXEC_STATE=99" in proc(guest.pid, "environ")
    eventually(guest.masks, [cpus])
    assert claimed_cpus() == cpus and guest.warnings() == []
    guest.stop()
    eventually(claimed_cpus, set())


def test_cpr_exec_of_a_guest_that_has_every_cpu(start, tmp_path, halting_bios):
    cpus = [set(vcpu["cpus"]) for vcpu in plan(*ONE_TO_ONE, QEMU, "-smp", len(ALL))["vcpus"]]
    guest = start([*halting_bios, "-smp", len(ALL)], None, through_cpr_exec(tmp_path, ONE_TO_ONE))
    eventually(guest.masks, cpus)
    assert claimed_cpus() == ALL


def test_cpr_exec_keeps_the_cpus_that_the_service_registered(serve, start, tmp_path, halting_bios):
    [vcpu] = plan(*ONE_TO_ONE, QEMU)["vcpus"]
    prefix = through_cpr_exec(tmp_path, [*serve().options, *ONE_TO_ONE])
    guest = start(halting_bios, None, prefix)
    eventually(guest.masks, [set(vcpu["cpus"])])
    assert claimed_cpus() == set(vcpu["cpus"])


@pytest.mark.parametrize(
    "options, args",
    [
        ([], memory(mib=1 << 20)),
        (["--hugepages", "2M"], ["-m", "1T"]),
        (["--hugepages", "4M"], ["-m", "64"]),
        (["--grow-pool"], memory()),
        (["--host-nodes", "999"], ["-m", "64"]),
        (["--host-nodes", "auto"], ["-m", "100T", "-mem-prealloc"]),
        (ONE_TO_ONE, ["-smp", len(ALL) + 1]),
        ([*ONE_TO_ONE, "--reserved-cpus", "0-8191"], []),
        (["--pin", "8191"], []),
        (["--pin", "nuam"], []),
        (["--fill-cpus", "8191"], memory()),
        (["--report", "/no/such/folder/report"], memory()),
        (["--config", "/no/such/file", *ONE_TO_ONE], []),
        (["--config", "broken", *ONE_TO_ONE], []),
    ],
    ids=lambda words: " ".join(map(str, words))[:30],
)
def test_nothing_is_refused_after_cpr_exec(tmp_path, options, args):
    (tmp_path / "broken").write_text("pin = = 1\n")
    qemu = fake_qemu(tmp_path, 'echo "$@"; exit 42', QEMU)
    result = launcher(*options, qemu, *args, env=AFTER_CPR_EXEC, cwd=tmp_path)
    assert result.returncode == 42, result.stderr
    assert "mem-path=/proc/self/fd" not in result.stdout  # its RAM is in the old descriptors
