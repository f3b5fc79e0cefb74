"""A fill of ordinary RAM gets nobody killed who would live under plain QEMU.

There are four nodes of 768 MiB, and a device for VFIO on node 1. A guest fits a limit with about
130 MiB to spare, of which a paused QEMU that locks nothing uses some 20.
"""
import re

import pytest
from lab_guests import (
    ALIVE,
    CGROUPS,
    KILLED,
    LOCKED,
    PREALLOCATED,
    REFUSED,
    REJECTED,
    UNPINNED_VFIO,
    VFIO,
    backend,
    until,
)
from ram_lab import AS_USER, RamLab

POOLS = {}
ALWAYS = "--prealloc always"
ONE_CPU = "taskset -c 4"  # so one worker, as each finishes its chunk before it heeds a stop
UNTOUCHED = 8  # MiB; QEMU may write a little, as for its firmware


@pytest.fixture(scope="module")
def booted():
    lab = RamLab("quad", iommu=1)
    yield lab
    lab.close()


def test_a_guest_too_large_for_a_shared_limit_dies_alone(lab):
    lab.use_small_pages()
    shared = lab.cgroup(max=160)
    neighbour = lab.hog(32, shared)
    for _ in range(3):  # a filler that outlives QEMU does not get a second victim every time
        guest = lab.guest(256, f"{PREALLOCATED} -smp 4", cgroup=shared)
        assert lab.fates(guest, neighbour) == [KILLED, ALIVE]


def test_a_start_whose_device_is_busy_spares_the_guest_that_has_it(lab):
    shared = lab.cgroup(max=400)
    owner = lab.guest(256, VFIO, None, shared)
    assert owner.fate() == ALIVE
    assert lab.fates(lab.guest(200, VFIO, cgroup=shared), owner) == [REJECTED, ALIVE]
    assert lab.oom_kills(shared) == 0


def test_a_start_that_may_not_lock_its_ram_spares_the_owner_of_its_node(lab):
    free, before = lab.free_mib(2), lab.counter("oom_kill")
    neighbour, mib = lab.hog(free * 3 // 4, node=2), free // 4 * 2
    args = f"{LOCKED} {backend(mib, 'ram,policy=bind,host-nodes=2')}"
    assert lab.fates(lab.guest(mib, args, front=AS_USER), neighbour) == [REJECTED, ALIVE]
    assert lab.counter("oom_kill") == before


@pytest.mark.parametrize(
    "args",
    [
        UNPINNED_VFIO,
        f"{LOCKED} -overcommit cpu-pm=off",
    ],
    ids=["behind-an-iommu", "lock-forgotten"],
)
def test_ram_that_qemu_does_not_pin_after_all_is_not_filled_past_a_limit(lab, args):
    """Only an old QEMU forgets the lock, so plain QEMU says what to expect."""
    plain = lab.guest(256, args, None, lab.cgroup(max=160))
    expected = plain.fate()
    assert expected == ALIVE or LOCKED in args
    lab.reset()
    assert lab.fates(lab.guest(256, args, cgroup=lab.cgroup(max=160))) == [expected]


def test_nothing_is_filled_that_memory_high_would_throttle(lab):
    group = lab.cgroup(high=100)
    guest = lab.guest(512, options=ALWAYS, cgroup=group)
    throttled = f"! grep -qx 'high 0' {CGROUPS}/{group}/memory.events"
    lab.sh(until(f"grep -q return {guest.name}.out || {throttled}"))
    assert lab.run(throttled)[0] != 0
    assert lab.fates(guest) == [ALIVE] and guest.resident_mib() < UNTOUCHED
    assert any("memory.high" in warning for warning in guest.warnings())


def test_the_second_of_two_growths_counts_what_the_first_has_left(lab):
    """Even a try takes the node's last memory, and makes a neighbour's next page fatal."""
    pages = lab.free_mib(3) * 3 // 10
    args = backend(2 * pages, "file,mem-path=/dev/hugepages,prealloc=on,policy=bind,host-nodes=3")
    pool = lab.pool(3).rpartition("/")[0]
    before = lab.counter("htlb_buddy_alloc_success")
    lock = lab.process(f"flock -F {pool} cat")
    assert lock.fate() == ALIVE
    guests = [lab.guest(2 * pages, args, "--grow-pool") for _ in range(2)]
    lab.sh("".join(until(f"ls -l /proc/{guest.pid}/fd | grep -q {pool}") for guest in guests))
    lab.sh(f"kill {lock.pid}")
    assert sorted(guest.fate() for guest in guests) == [ALIVE, REFUSED]
    assert lab.counter("htlb_buddy_alloc_success") - before == pages


def test_qemu_outlives_the_v1_freezer_in_mid_fill(lab):
    """A task that it has frozen reads as D, and no longer as traced."""
    lab.use_small_pages()
    lab.sh("mkdir /freezer; mount -t cgroup -o freezer none /freezer; mkdir /freezer/vm")
    guest = lab.guest(256, PREALLOCATED, front=ONE_CPU, gated=True)
    state = "/freezer/vm/freezer.state"
    try:
        with guest.stopped_in_mid_fill() as companion:
            lab.sh(f"echo {guest.pid} >/freezer/vm/cgroup.procs; echo FROZEN >{state}")
            lab.sh(until(f"grep -q FROZEN {state}"))
        filled = f"[ $(awk '/^RssAnon:/ {{print $2}}' /proc/{guest.pid}/status) -gt {256 << 10} ]"
        lab.sh(until(f"{filled} || ! grep -qs '^State:.[^Z]' /proc/{companion}/status"))
    finally:
        lab.sh(f"echo THAWED >{state}")
    assert lab.fates(guest) == [ALIVE] and guest.is_full()


def take_by_a_hog(lab, guest, group):
    return [lab.hog(440, group)]


def take_by_a_move(lab, guest, group):
    guest.move_to(lab.cgroup(max=128))
    return []


@pytest.mark.parametrize("take_room", [take_by_a_hog, take_by_a_move], ids=["hog", "move"])
@pytest.mark.parametrize("options", ["", "--background-fill"], ids=["held", "background"])
def test_room_that_goes_while_qemu_waits_for_a_client(lab, take_room, options):
    group, before = lab.cgroup(max=640), lab.counter("oom_kill")
    guest = lab.guest(256, options=f"{ALWAYS} {options}", cgroup=group, gated=True)
    everyone = [guest, *take_room(lab, guest, group)]
    guest.open_gate()
    assert set(lab.fates(*everyone)) == {ALIVE} and lab.counter("oom_kill") == before
    assert guest.resident_mib() < UNTOUCHED


def test_qemu_preallocates_for_itself_where_only_our_margin_has_gone(lab):
    group = lab.cgroup(max=440)
    guest = lab.guest(256, PREALLOCATED, cgroup=group, gated=True)
    hog = lab.hog(144, group)
    guest.open_gate()
    assert lab.fates(guest, hog) == [ALIVE, ALIVE] and guest.is_full()
    assert guest.warnings()


@pytest.mark.parametrize("front", [ONE_CPU, ""], ids=["one-worker", "all-workers"])
def test_a_hog_in_mid_fill_stops_the_fill(lab, front):
    lab.use_small_pages()
    group = lab.cgroup(max=720)
    spread = "" if front else backend(384, "ram,policy=bind,host-nodes=0-3")
    guest = lab.guest(384, spread, f"{ALWAYS} --pin none", front=front, cgroup=group, gated=True)
    with guest.stopped_in_mid_fill():
        hog = lab.hog(360, group, node=3)
    assert lab.fates(guest, hog) == [ALIVE, ALIVE] and lab.oom_kills(group) == 0


def test_a_hog_in_mid_fill_outlives_a_guest_that_must_have_its_ram(lab):
    lab.use_small_pages()
    group = lab.cgroup(max=440)
    guest = lab.guest(256, PREALLOCATED, cgroup=group, front=ONE_CPU, gated=True)
    with guest.stopped_in_mid_fill() as companion:
        scores = [int(lab.sh(f"cat /proc/{pid}/oom_score_adj")) for pid in (companion, guest.pid)]
        hog = lab.hog(48, group)
        lab.limit(group, max=280)
    assert lab.fates(guest, hog) == [KILLED, ALIVE] and scores == [1000, 0]


def start_together(lab, groups):
    """Each has made its plan before any has RAM."""
    guests = [lab.guest(272, options=ALWAYS, cgroup=group, gated=True) for group in groups]
    for guest in guests:
        guest.open_gate()
    assert set(lab.fates(*guests)) == {ALIVE}
    return guests


def test_of_two_starts_under_a_limit_for_one_the_first_is_filled(lab):
    shared = lab.cgroup(max=540)
    first, second = start_together(lab, [shared, shared])
    assert first.is_full() and first.warnings() == []
    assert second.resident_mib() < UNTOUCHED and second.warnings()
    assert lab.oom_kills(shared) == 0


def test_two_starts_under_limits_of_their_own_are_both_filled(lab):
    guests = start_together(lab, [lab.cgroup(max=440), lab.cgroup(max=440)])
    assert [(guest.is_full(), guest.warnings()) for guest in guests] == [(True, [])] * 2


@pytest.mark.parametrize(
    "args, setting",
    [(PREALLOCATED, "max"), (LOCKED, "max"), (VFIO, "max"), ("", "high")],
    ids=["preallocated", "locked", "vfio", "high"],
)
def test_the_limit_that_a_warning_names_is_enough(lab, args, setting):
    group, options = lab.cgroup(**{setting: 100}), "" if args else ALWAYS
    warned = lab.guest(256, args, options, group, gated=True)
    remedy = re.search(rf"'(echo \d+ > \S+/{group}/memory.{setting})'$", warned.stderr(), re.M)
    assert remedy, warned.stderr()
    lab.reset()
    lab.sh(remedy[1])
    lab.forget_zeroings()
    guest = lab.guest(256, args, options, group)
    assert lab.fates(guest) == [ALIVE] and guest.is_full() and guest.warnings() == []
    qemus_threads = {int(thread) for thread in lab.sh(f"ls /proc/{guest.pid}/task").split()}
    fillers = {event.thread for event in lab.zeroings_of_ram(256, guest.name)}
    assert fillers and not fillers & qemus_threads
    assert lab.sh(f"grep -E '^(high|max) ' {CGROUPS}/{group}/memory.events") == "high 0\nmax 0\n"
