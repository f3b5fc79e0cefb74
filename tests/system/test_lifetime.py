"""Claims, grown pages and helpers last as long as QEMU does, and no longer."""
import json
import os
import pwd
import re
import shlex
import signal
import subprocess
import time

import pytest
from companions import catch_holding, kib
from harness import (
    LAUNCHER,
    POOL,
    claimed_cpus,
    eventually,
    fake_qemu,
    helpers,
    launcher,
    mapped_pages,
    memory,
    open_files,
    plan,
    pool,
    proc,
    reserve_the_rest,
    run_as,
)
from initramfs import QEMU
from make_sysroot import make_sysroot, write
from surroundings import Cgroup, Place, after_mounting, denying, pid_namespace

ALL = os.sched_getaffinity(0)
ONE_TO_ONE = ["--pin", "one-to-one"]
AFTER_CPR_EXEC = {**os.environ, "QEMU_CPR_EXEC_STATE": "99"}
AS_LIBVIRT = ["-S", "-chardev", "null,id=charmonitor"]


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


@pytest.fixture
def dry_pool():
    """The size of a pool with no page to spare. What a test leaks is taken out again."""
    size = pool("nr")
    with reserve_the_rest():
        yield size
    eventually(lambda: helpers("prealloc-keeper"), [])
    (POOL / "nr_hugepages").write_text(str(size))


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
@pytest.mark.parametrize("controller", ["pids", None], ids=["pids", "v2"])
def test_grown_pages_come_back_when_the_cgroup_is_killed(
    dry_pool, serve, confine, controller, served
):
    with Cgroup(controller) as cgroup:
        try:
            options = ["--grow-pool", *(serve().options if served else [])]
            guest = confine(cgroup.place, ["-S", *memory()], options)
            assert guest.has_started(), guest.stderr()
            assert (pool("nr"), mapped_pages(guest.pid)) == (dry_pool + 32, 32)
        finally:
            eventually(cgroup.kill)
    eventually(lambda: pool("nr"), dry_pool, seconds=10)


@pytest.mark.parametrize("own_proc", [True, False], ids=["own-proc", "host-proc"])
def test_growth_in_a_pid_namespace_warns_at_the_start(dry_pool, confine, own_proc):
    guest = confine(pid_namespace(own_proc), ["-S", *memory()], ["--grow-pool"])
    assert guest.has_started() and pool("nr") == dry_pool + 32, guest.stderr()
    assert "PID namespace" in guest.stderr()


def test_growth_in_a_pid_namespace_is_undone_by_the_service(dry_pool, serve, confine):
    guest = confine(pid_namespace(True), ["-S", *memory()], ["--grow-pool", *serve().options])
    assert guest.has_started() and pool("nr") == dry_pool + 32, guest.stderr()
    assert guest.warnings() == []
    guest.stop()
    eventually(lambda: pool("nr"), dry_pool, seconds=10)


def test_no_growth_in_a_pid_namespace_draws_no_warning(confine):
    guest = confine(pid_namespace(True), ["-S", *memory()], ["--grow-pool"])
    assert guest.has_started() and guest.warnings() == []


@pytest.mark.parametrize("pin", ["one-to-one", "0,1"])
def test_where_affinity_is_denied_no_pin_is_promised_or_claimed(confine, halting_bios, pin):
    place = denying("EPERM", "sched_setaffinity")
    guest = confine(place, [*halting_bios, "-smp", "2", *memory()], ["--pin", pin])
    if guest.has_started():
        assert guest.masks() == [ALL, ALL]
    else:
        assert guest.process.wait() == 125
    assert "to be pinned" not in guest.stderr() and "affinity" in guest.stderr()
    assert claimed_cpus() == set()


def end_the_companion():
    for companion in helpers("prealloc-compan"):
        os.kill(companion, signal.SIGKILL)
    eventually(lambda: helpers("prealloc-compan"), [])


def claims_last_as_long_as(guest, cpus):
    eventually(claimed_cpus, cpus, seconds=5)
    end_the_companion()
    assert claimed_cpus() == cpus
    guest.stop()
    eventually(claimed_cpus, set())


def own_sysfs():
    """As in a container, whose locks in /sys the host does not see."""
    return after_mounting("mount -t sysfs none /sys", "--net")


@pytest.fixture(params=["alone", "served", "served-own-sysfs"])
def registered(request, serve):
    """A place, and the options with which a launch there shares the host's register of CPUs."""
    place = own_sysfs() if "own-sysfs" in request.param else Place()
    return place, [] if request.param == "alone" else serve().options


@pytest.mark.parametrize("cpu", [0, 1])
def test_a_claim_follows_a_vcpupin(confine, registered, halting_bios, cpu):
    place, options = registered
    guest = confine(place, [*AS_LIBVIRT, *halting_bios], [*options, *ONE_TO_ONE])
    assert guest.has_started(), guest.stderr()
    os.sched_setaffinity(guest.vcpu_threads()[0], {cpu})
    guest.qmp("cont")
    eventually(lambda: cpu in os.sched_getaffinity(guest.pid), False)
    claims_last_as_long_as(guest, {cpu})


def test_a_claim_that_only_the_companion_can_make(start, halting_bios):
    """libvirt starts QEMU within <emulatorpin>, here on a CPU that another guest has."""
    start(halting_bios, ["--pin", "0"])
    eventually(lambda: helpers("prealloc-compan"), [])
    guest = start([*AS_LIBVIRT, *halting_bios], ONE_TO_ONE, ["taskset", "-c", "0"])
    os.sched_setaffinity(guest.vcpu_threads()[0], {1})
    guest.qmp("cont")
    eventually(lambda: helpers("prealloc-compan"), [])
    assert claimed_cpus() == {0, 1}
    guest.stop()
    eventually(claimed_cpus, {0})


def plug_a_vcpu(guest):
    slot = next(slot for slot in guest.qmp("query-hotpluggable-cpus") if "qom-path" not in slot)
    guest.qmp("device_add", driver=slot["type"], id="more", **slot["props"])


def test_a_hot_plugged_vcpus_claim(confine, registered, halting_bios):
    place, options = registered
    args = [*halting_bios, "-smp", "1,maxcpus=2,sockets=2"]
    guest = confine(place, args, [*options, "--pin", "1,0"])
    assert guest.has_started(), guest.stderr()
    eventually(guest.masks, [{1}])
    plug_a_vcpu(guest)
    eventually(lambda: 0 in claimed_cpus(), seconds=5)
    eventually(guest.masks, [{1}, {0}])
    claims_last_as_long_as(guest, {0, 1})


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_the_companion_runs_as_qemus_user(serve, start, halting_bios, served):
    args = ["-S", *halting_bios, *run_as("nobody"), "-smp", "1,maxcpus=2,sockets=2"]
    guest = start(args, [*(serve().options if served else []), "--pin", "1,0"], extra_groups=[0])
    [companion] = helpers("prealloc-compan")

    def identity(pid):
        return re.findall(r"^(?:Uid|Gid|CapPrm|CapEff):.*", proc(pid, "status"), re.M)

    def groups(pid):
        return set(re.search(r"^Groups:(.*)", proc(pid, "status"), re.M)[1].split())

    eventually(lambda: int(identity(guest.pid)[0].split()[1]), pwd.getpwnam("nobody").pw_uid)
    guest.qmp("cont")
    eventually(guest.masks, [{1}])
    assert identity(companion) == identity(guest.pid) and groups(companion) <= groups(guest.pid)
    plug_a_vcpu(guest)
    eventually(lambda: 0 in claimed_cpus())
    eventually(guest.masks, [{1}, {0}])


@pytest.fixture
def eight_cpus(tmp_path):
    """Plans one-to-one on four cores, of which core n has CPUs n and n + 4."""
    make_sysroot(tmp_path, nodes=1, cores=4, threads=2, pages=512)

    def make(smp, *options):
        planned = plan(
            "--sysroot", tmp_path, *ONE_TO_ONE, *options, QEMU, "-name", "db", "-smp", smp
        )
        assert planned["warnings"] == []
        return planned["problems"] or {cpu for vcpu in planned["vcpus"] for cpu in vcpu["cpus"]}

    return make


def test_the_core_of_cpu_0_goes_last_among_the_empty_cores(eight_cpus):
    assert eight_cpus("1") == {1}
    assert eight_cpus("3") == {1, 2, 3}
    assert {cpu % 4 for cpu in eight_cpus("4")} == {0, 1, 2, 3}
    assert eight_cpus("6,threads=2") == {1, 2, 3, 5, 6, 7}
    assert eight_cpus("8") == set(range(8))


def test_reserved_cpus_are_never_dedicated(eight_cpus):
    reserved = ["--reserved-cpus", "1-2,5-6"]
    assert eight_cpus("4", *reserved) == {0, 3, 4, 7}
    [problem] = eight_cpus("5", *reserved)
    assert "needs 5 CPUs" in problem and "reserved" in problem


@pytest.mark.parametrize(
    "text",
    [
        'reserved-cpus = "1-2,5-6"',
        "reserved_cpus = [1, 2, 5, 6]",
        'reserved-cpus = "0"\n[guest.db]\nreserved-cpus = "1-2,5-6"',
    ],
)
def test_reserved_cpus_as_a_key(eight_cpus, tmp_path, text):
    (tmp_path / "config").write_text(text)
    config = ["--config", tmp_path / "config"]
    assert eight_cpus("4", *config) == {0, 3, 4, 7}
    assert eight_cpus("4", *config, "--reserved-cpus", "0,3,4,7") == {1, 2, 5, 6}


def test_a_reserved_cpu_is_not_given_to_a_hot_plugged_vcpu(start, halting_bios):
    reserved = ["--reserved-cpus", ",".join(map(str, ALL - {0}))]
    guest = start([*halting_bios, "-smp", "1,maxcpus=2,sockets=2"], [*ONE_TO_ONE, *reserved])
    eventually(guest.masks, [{0}])
    plug_a_vcpu(guest)
    time.sleep(1)  # the companion looks twice a second, and its right answer is to claim nothing
    assert claimed_cpus() == {0}


def test_a_bad_list_of_reserved_cpus_is_named():
    result = launcher("--reserved-cpus", "3-x", "true")
    assert result.returncode == 125 and "--reserved-cpus: '3-x'" in result.stderr


@pytest.mark.parametrize(
    "ram",
    [["-m", "1024"], memory("ram", 1024, ""), memory("ram", 1024, "prealloc=off")],
    ids=["implied", "backend", "prealloc-off"],
)
def test_locked_ram_is_preallocated(start, spawn, ram):
    args = ["-S", *ram, "-overcommit", "mem-lock=on"]
    # Locking fills it in any case, so the proof is that it fills while QEMU is held.
    plain, wrapped = start(args, None), catch_holding(lambda: spawn(args, ["--threads", 1]))
    wrapped.companion.finish()
    assert wrapped.has_started() and wrapped.warnings() == []
    blocks = [
        guest.qmp("human-monitor-command", **{"command-line": "info ramblock"}).splitlines()[1]
        for guest in (plain, wrapped)
    ]
    assert blocks[0].split()[0] == blocks[1].split()[0]


VFIO = "vfio-pci,host=81:00.0"
MDEV = "11111111-2222-3333-4444-555555555555"


@pytest.mark.parametrize("more", ["", "prealloc=off"])
@pytest.mark.parametrize(
    "cause, pins_all_ram",
    [
        (["-overcommit", "mem-lock=on"], True),
        (["-overcommit", "cpu-pm=on,mem-lock=yes"], True),
        (["-overcommit", "mem-lock=on", "-overcommit", "mem-lock=off"], False),
        (["-overcommit", "mem-lock=on", "-overcommit", "cpu-pm=off"], False),
        (["-overcommit", "mem-lock=on-fault"], False),
        (["-device", "virtio-iommu-pci,boot-bypass=false", "-device", VFIO], False),
        (["-device", "virtio-iommu-pci", "-device", VFIO], True),
        (["-device", "vfio-pci,host=81:00.0"], True),
        (["-device", json.dumps({"driver": "vfio-pci", "host": "0000:81:00.0"})], True),
        (["-device", "vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0"], True),
        (["-device", f"vfio-pci,sysfsdev=/sys/bus/mdev/devices/{MDEV}"], False),
        (["-device", f"vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0/{MDEV}"], False),
        (["-device", "virtio-net-pci"], False),
    ],
    ids=lambda value: value[-1][-30:] if isinstance(value, list) else None,
)
def test_ram_that_qemu_would_fault_in_is_preallocated(tmp_path, cause, pins_all_ram, more):
    make_sysroot(tmp_path, nodes=2, cores=4, threads=1, pages=0)
    write(tmp_path, "sys/bus/pci/devices/0000:81:00.0/numa_node", 1)
    write(tmp_path, f"sys/bus/pci/devices/0000:81:00.0/{MDEV}/mdev_type/name", "slice")
    (tmp_path / "sys/bus/mdev/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/mdev/devices" / MDEV).symlink_to(f"../../pci/devices/0000:81:00.0/{MDEV}")
    planned = plan("--sysroot", tmp_path, QEMU, *memory("ram", 4096, more), *cause)
    assert planned["backends"][0]["action"] == ("fill" if pins_all_ram else "leave")
    assert planned["warnings"] + planned["problems"] == []


def test_a_keeper_that_cannot_read_its_lifeline_still_ends(dry_pool, start, tmp_path):
    guest = start(["-S", *memory()], ["--grow-pool", "--socket", "none"])
    [keeper] = helpers("prealloc-keeper")
    pipes = [f"--trace-path={name}" for name in open_files(keeper).values() if "pipe:" in name]
    failing = ["strace", "-qq", "-o", "/dev/null", "--inject=read:error=EIO", *pipes]
    with subprocess.Popen([*failing, "-p", str(keeper)]) as strace:
        try:
            eventually(lambda: kib(keeper, "TracerPid"), strace.pid)
            guest.stop()
            eventually(lambda: (helpers("prealloc-keeper"), pool("nr")), ([], dry_pool))
        finally:
            strace.kill()
