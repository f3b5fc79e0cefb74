"""Ordinary RAM lands where the plan says, whatever else is there.

Node n has CPUs 2n and 2n+1. Home is node 1, and the nearest to that is node 3.
"""
import json
from pathlib import Path
from unittest import mock

import numalab
import pytest
from harness import warnings_in
from host_lab import FILES, copies
from initramfs import closure
from lab_guests import ALIVE, CGROUPS, LOCKED, PREALLOCATED, backend, until
from ram_lab import AS_USER, RamLab

POOLS = {}
MIB = 96
HOME, NEAREST = 1, 3
AT_HOME = "taskset -c 2-3"
JOURNALD = str(Path("/lib/systemd/systemd-journald").resolve())

kinds = pytest.mark.parametrize("kind", ["ram", "memfd,share=on"], ids=["private", "shared"])
times = pytest.mark.parametrize("options", ["", "--background-fill"], ids=["cold", "background"])


@pytest.fixture(scope="module")
def booted():
    distances = {(a, b): 12 if b - a == 2 else 21 for b in range(4) for a in range(b)}
    # The lab's kernel and its files, 130 MiB in all, fall on other nodes at each boot.
    # Home is small, to be quick to fill, but holds them beside the largest guest and its margin.
    shape = numalab.Shape(1, [(True, mib) for mib in (768, 512, 768, 768)], distances)
    files = {**copies(*closure(JOURNALD)), "/etc/machine-id": FILES["/etc/machine-id"]}
    with mock.patch.dict(numalab.SHAPES, paired=shape):
        lab = RamLab("paired", ["journalctl"], files)
    lab.sh(f"{JOURNALD} >/dev/null 2>&1 &\n" + until("journalctl --sync 2>/dev/null"))
    yield lab
    lab.close()


def start(lab, kind, options="", front=AT_HOME, mib=MIB, **more):
    return lab.guest(mib, backend(mib, f"{kind},prealloc=on"), options, front=front, **more)


def recorded_warnings(lab, guest):
    history = lab.sh(f"journalctl --sync; qemu-prealloc history --json {guest.name}")
    [record] = json.loads(history)["starts"]
    return record["warnings"]


def assert_at_home(lab, guest, options=""):
    assert lab.fates(guest) == [ALIVE]
    assert guest.ram_by_node() == {HOME: guest.mib}
    assert guest.planned_by_node() == guest.reported_by_node() == {HOME: guest.mib}
    assert guest.warnings() == [] == warnings_in(guest.stderr())
    assert [item["background"] for item in guest.report()["backends"]] == [bool(options)]


def assert_spilled_and_said(lab, guest, neighbour, kills):
    assert lab.fates(guest, neighbour) == [ALIVE, ALIVE] and lab.counter("oom_kill") == kills
    found = guest.ram_by_node()
    assert set(found) == {HOME, NEAREST} and guest.is_full()
    assert guest.reported_by_node() == found
    [warning] = guest.warnings()
    assert f"node {NEAREST}" in warning and "others have taken memory" in warning
    assert warning in guest.stderr()
    assert recorded_warnings(lab, guest) == [warning]


def take_home(lab, but_mib):
    return lab.hog(lab.free_mib(HOME) - but_mib, node=HOME)


@kinds
@times
def test_home_is_empty(lab, kind, options):
    assert_at_home(lab, start(lab, kind, options), options)


@kinds
@times
@pytest.mark.parametrize("pages", ["huge", "small"])
def test_home_is_full_of_cache(lab, kind, options, pages):
    if pages == "small":
        lab.use_small_pages()
    lab.fill_with_cache(HOME)
    assert_at_home(lab, start(lab, kind, options), options)


def test_the_cache_sends_plain_qemus_pages_away(lab):
    lab.fill_with_cache(HOME)
    guest = start(lab, "ram", None)
    assert guest.fate() == ALIVE and guest.ram_by_node().get(HOME, 0) < MIB / 2


@kinds
def test_an_ordinary_user_gets_past_the_cache_too(lab, kind):
    lab.fill_with_cache(HOME)
    assert_at_home(lab, start(lab, kind, front=f"{AT_HOME} {AS_USER}"))


@kinds
@pytest.mark.parametrize("policy", ["bind", "preferred"])
def test_ram_keeps_its_policy_and_its_node_in_the_background(lab, kind, policy):
    lab.fill_with_cache(HOME)
    bound = f"{kind},policy={policy},host-nodes={HOME}"
    guest = start(lab, bound, "--background-fill --pin none", front="")
    assert_at_home(lab, guest, "--background-fill")
    assert f" {policy[:6]}:{HOME} " in lab.sh(f"cat /proc/{guest.pid}/numa_maps")


@kinds
@times
@pytest.mark.parametrize("is_late", [False, True], ids=["before-the-plan", "after-the-plan"])
def test_a_neighbour_has_taken_home(lab, kind, options, is_late):
    kills = lab.counter("oom_kill")
    if is_late:
        guest = start(lab, kind, options, mib=160, gated=True)
        neighbour = take_home(lab, but_mib=120)
        guest.open_gate()
    else:
        neighbour = take_home(lab, but_mib=120)
        guest = start(lab, kind, options, mib=160)
    assert_spilled_and_said(lab, guest, neighbour, kills)
    assert guest.planned_by_node() == guest.ram_by_node()


@kinds
def test_a_neighbour_takes_home_in_mid_fill(lab, kind):
    lab.use_small_pages()
    kills = lab.counter("oom_kill")
    guest = start(lab, kind, "--threads 1", mib=200, gated=True)
    with guest.stopped_in_mid_fill():
        neighbour = take_home(lab, but_mib=60)
    assert_spilled_and_said(lab, guest, neighbour, kills)


@pytest.mark.parametrize("args", [LOCKED, PREALLOCATED], ids=["locked", "preallocated"])
def test_a_small_unbound_guest_is_not_split(lab, args):
    guest = lab.guest(MIB, args)
    assert lab.fates(guest) == [ALIVE] and guest.warnings() == []
    assert list(guest.ram_by_node().values()) == [MIB]
    assert guest.reported_by_node() == guest.ram_by_node()


@kinds
@times
def test_nothing_leaves_the_cpuset_that_qemu_has_been_moved_to(lab, kind, options):
    group = lab.cgroup()
    lab.sh(f"echo 2 >{CGROUPS}/{group}/cpuset.mems")
    guest = start(lab, kind, options, gated=True)
    guest.move_to(group)
    guest.open_gate()
    assert lab.fates(guest) == [ALIVE]
    assert guest.ram_by_node() == guest.reported_by_node() == {2: MIB}
