"""Background fills and growth on four nodes. Node n has CPUs 2n and 2n+1."""
from collections import Counter
from unittest import mock

import numalab
import pytest
from harness import eventually, warnings_in
from kvm_lab import CHECK_RAM, KvmLab
from labs import cell, in_cgroup, shared_cell
from ram_check import LAST_LINE, parse, sound

POOLS = {0: 64, 1: 64, 2: 64, 3: 64}
HALT = "-bios /halt"
OVERCOMMIT = "/proc/sys/vm/nr_overcommit_hugepages"
GIGANTIC = "/sys/kernel/mm/hugepages/hugepages-1048576kB"
# A companion waits for QEMU's monitor once it has let go of QEMU and of the pools' locks.
WAITING = (
    "grep -ls unix_stream $(grep -ls prealloc-compan /proc/[0-9]*/comm | sed s/comm$/wchan/) /"
)


@pytest.fixture(scope="module")
def booted():
    """Node 3 has room for a page of 1 GiB, which is kept whole from the boot."""
    shape = numalab.Shape(1, [(True, 768)] * 3 + [(True, 2816)])
    arguments = numalab.Machine.arguments
    with mock.patch.dict(numalab.SHAPES, large=shape), mock.patch.object(
        numalab.Machine,
        "arguments",
        lambda self: [*arguments(self), "-global", "x86_64-cpu.pdpe1gb=on"],
    ):
        lab = KvmLab("large", kvm=True, kernel_arguments="hugepagesz=1G hugepages=3:1")
    yield lab
    lab.close()


def reserve(lab, args, options="--pin none", name="g", front=""):
    """Launches until QEMU reads a FIFO, and stops the companion there. `lab.stop` ends that too."""
    lab.sh(f"rm -f {name}.gate; mkfifo {name}.gate")
    lab.launch(
        f"{args} -fw_cfg opt/gate,file={name}.gate",
        f"--background-fill {options}",
        name,
        front=front,
    )
    lab.sh(
        f"until grep -qE 'partner|fifo' /proc/$(cat {name}.pid)/wchan &&\n"
        f'pid=$({WAITING} | cut -d/ -f3) && [ "$pid" ]; do\n'
        f"[ -e /proc/$(cat {name}.pid)/exe ] || {{ cat {name}.err; exit 1; }}; sleep 0.1; done\n"
        f"kill -STOP $pid; echo $pid >{name}-companion.pid"
    )


def run_qemu(name="g"):
    return f"echo go >{name}.gate\n"


def finish(lab, name="g", first=""):
    lab.sh(
        f"read companion <{name}-companion.pid; rm {name}-companion.pid; {first}\n"
        "kill -CONT $companion; while [ -e /proc/$companion/exe ]; do sleep 0.05; done"
    )


def until_count(lab, node, counter, test):
    return f"until read n <{lab.pool(node, counter)}; [ $n {test} ]; do :; done\n"


def in_use(lab):
    free = lab.pools("free")
    return {n: count - free.get(n, 0) for n, count in lab.pools().items() if count != free.get(n)}


def are_local(events):
    return all(event.cpu // 2 == event.node for event in events)


def fill_of(lab):
    status = lab.status("--sample 0.01")
    [fill] = [guest["background_fill"] for guest in status["guests"] if guest["name"] == "g"]
    return fill, [finding for finding in status["findings"] if finding["kind"] == "spilled"]


def by_node(places):
    return {place["node"]: place["pages"] for place in places}


@pytest.mark.parametrize(
    "binding, mib, pages",
    [
        ("bind 2", 128, {2: 64}),
        ("bind 1-3", 144, {1: 24, 2: 24, 3: 24}),
        ("interleave 0-3", 128, {0: 16, 1: 16, 2: 16, 3: 16}),
        ("", 128, {0: 64}),
        ("", 160, {0: 40, 1: 40}),
    ],
)
def test_a_guest_writes_all_its_ram_during_the_fill(lab, binding, mib, pages):
    free = lab.pool(min(pages), "free")
    # The guest begins, and waits for the companion to begin too. Then they race.
    race = f"""{run_qemu()}{until_count(lab, min(pages), "free", "-le 62")}
        kill -STOP $guest; read left <{free}; kill -CONT $companion
        while read n <{free}; [ $n -ge $((left - 1)) -a -e /proc/$companion/exe ]; do :; done
        kill -CONT $guest"""
    for _ in range(5):  # until neither of the two has been too slow to take part
        reserve(lab, f"{CHECK_RAM} -m {mib}" + cell("a", mib, binding), "--threads 1 --pin none")
        finish(lab, first="read guest <g.pid\n" + race)
        assert parse(lab.wait_for(LAST_LINE)) == sound(mib)
        assert lab.pages() == [pages] and lab.warnings() == ""
        events = lab.zeroing_events()
        assert Counter(event.node for event in events) == pages
        guests_threads = set(map(int, lab.sh("ls /proc/$(cat g.pid)/task").split()))
        companions = [event for event in events if event.thread not in guests_threads]
        assert are_local(companions)  # a vCPU zeroes what it touches, wherever it runs
        if 0 < len(companions) < len(events):
            break
        lab.reset()
    else:
        pytest.fail("the guest and the companion never overlapped")
    fill, spilled = fill_of(lab)
    assert (fill["state"], by_node(fill["placement"]), spilled) == ("full", pages, [])


def test_the_companion_zeroes_locally_in_the_kernels_own_interleave(lab):
    reserve(lab, f"-S {HALT} -m 64" + cell("a", 64, "interleave 0-3"))
    finish(lab, first=run_qemu())
    events = sorted(lab.zeroing_events(), key=lambda event: event.address)
    assert [event.node for event in events] == [0, 1, 2, 3] * 8 and are_local(events)


def test_the_companion_leaves_a_node_whose_cpus_are_all_dedicated(lab):
    reserve(lab, f"{HALT} -m 32 -smp 2" + cell("a", 32, "bind 1"), "--pin 2,3")
    finish(lab, first=run_qemu())
    [(node, (cpus, count))] = lab.zeroed_by().items()
    assert (node, count) == (1, 16) and not cpus & {2, 3}


@pytest.mark.parametrize("first_touch", ["guest", "companion"])
def test_a_stranger_empties_the_guests_node(lab, first_touch):
    firmware = CHECK_RAM if first_touch == "guest" else HALT
    reserve(lab, f"{firmware} -m 64" + cell("a", 64, "bind 1"))
    lab.start("-m 112" + cell("a", 112, "bind 1"), None, "stranger")
    lab.sh(run_qemu())
    if first_touch == "guest":
        assert parse(lab.wait_for(LAST_LINE)) == sound(64)
    finish(lab)
    used = in_use(lab)
    assert used.pop(1) == 64 and sum(used.values()) == 24
    fill, spilled = fill_of(lab)
    assert (fill["state"], by_node(fill["placement"])) == ("full", {1: 8, **used})
    assert len(spilled) == len(used) and "against its plan" in spilled[0]["message"]


def test_owed_pages_count_as_taken_on_their_node_only(lab):
    reserve(lab, f"-S {HALT} -m 96" + cell("a", 96, "bind 1"))
    lab.sh(run_qemu())
    for options in ("--background-fill", ""):
        status, said = lab.run(lab.command("-m 34" + cell("a", 34, "bind 1"), options, "second"))
        assert status == 125 and "needs 17 pages of 2 MiB on node 1, but 16 are free" in said
    lab.start("-S -m 32" + cell("a", 32, "bind 1"), "--background-fill", "fits")
    lab.start("-S -m 128" + cell("a", 128, "bind 2"), "--background-fill", "elsewhere")
    eventually(lambda: in_use(lab), {1: 16, 2: 64})
    finish(lab)
    assert in_use(lab) == {1: 64, 2: 64}


def test_owed_pages_count_against_a_cgroups_limit(lab):
    enter = "echo $$ >/sys/fs/cgroup/both/vm/cgroup.procs;"
    lab.sh(in_cgroup("both", "hugetlb.2MB.max=128M"))
    reserve(lab, f"{CHECK_RAM} -m 96" + cell("a", 96, "bind 1"), front=enter)
    second = "-m 96" + cell("a", 96, "bind 2")
    for options in ("--background-fill", ""):
        status, said = lab.run(lab.command(second, options, "second", enter))
        assert status == 125 and "16 are free under the cgroup's limit" in said
    finish(lab, first=run_qemu())
    assert parse(lab.wait_for(LAST_LINE)) == sound(96)
    assert lab.run(lab.command(second, None, "second", enter))[0] == 1  # so does plain QEMU fail
    lab.sh("rm -f second.pid")


def test_of_two_at_once_on_different_nodes_under_one_limit_exactly_one_starts(lab):
    lab.sh(in_cgroup("race", "hugetlb.2MB.max=128M"))
    enter = "echo $$ >/sys/fs/cgroup/race/vm/cgroup.procs;"
    lines = {f"g{node}": "-m 96" + cell("a", 96, f"bind {node}") for node in (1, 2)}
    commands = [lab.command(line, "--background-fill", name) for name, line in lines.items()]
    starts = [f"({command}; echo status=$?) &" for command in commands]
    said = lab.sh(f"{enter} {' '.join(starts)} wait")
    assert sorted(line for line in said.split() if "status=" in line) == ["status=0", "status=125"]


@pytest.mark.parametrize("is_plain", [True, False], ids=["plain", "background"])
def test_a_keeper_leaves_the_pages_of_a_new_guest(lab, is_plain):
    lab.set_pools({0: 64})  # so the kernel's host-wide reservation would not stop it
    lab.start("-m 64" + cell("a", 64, "bind 1"), "--grow-pool", "first")
    keeper = "$(grep -ls prealloc-keeper /proc/[0-9]*/comm | cut -d/ -f3)"
    lab.sh(f"kill -STOP {keeper}")
    lab.stop("first")
    line = "-m 64" + cell("a", 64, "bind 1")
    if is_plain:
        lab.check_ram(line, None)
    else:
        reserve(lab, f"{CHECK_RAM} {line}")
    lab.sh(f"kill -CONT {keeper}; sleep 2")  # it looks twice a second, and is to do nothing
    if not is_plain:
        finish(lab, first=run_qemu())
    assert parse(lab.wait_for(LAST_LINE)) == sound(64) and lab.pages() == [{1: 32}]
    lab.stop()
    eventually(lab.pools, {0: 64})


def test_ordinary_ram_is_zeroed_locally_behind_the_guest(lab):
    with lab.transparent_hugepages():
        reserve(lab, f"-S {HALT} -m 64" + cell("a", 64, "bind 1-2", kind="ram"))
        finish(lab, first=run_qemu())
    events = lab.zeroings_of_ram(64)
    assert Counter(event.node for event in events) == {1: 16, 2: 16} and are_local(events)
    assert fill_of(lab)[0]["state"] == "full"


def test_uneven_shares_are_filled_first(lab):
    said = lab.start("-m 160" + cell("a", 160, "preferred 3"), "--background-fill")
    assert lab.pages() == [{3: 64, 0: 16}] and "not in the background, as no policy" in said


def test_overcommitted_pages_are_filled_first(lab):
    lab.set_pools({})
    lab.sh(f"echo 16 >{OVERCOMMIT}")
    try:
        said = lab.start("-m 32" + shared_cell("a", 32, "bind 2"), "--background-fill")
    finally:
        lab.sh(f"echo 0 >{OVERCOMMIT}")
    assert lab.pages() == [{2: 16}] and "not in the background, as overcommitted" in said


@pytest.mark.parametrize(
    "before, cells, pages",
    [
        ({}, cell("a", 64, "bind 2"), {2: 32}),
        ({}, cell("a", 64, "interleave 0-3"), {0: 8, 1: 8, 2: 8, 3: 8}),
        ({0: 9, 1: 4}, cell("a", 48, "bind 1") + cell("b", 16, "bind 3"), {1: 24, 3: 8}),
    ],
    ids=["one", "interleave", "some-there"],
)
def test_the_right_nodes_are_grown(lab, before, cells, pages):
    lab.set_pools(before)
    lab.start("-m 64" + cells, "--grow-pool", front="taskset -c 0")
    assert (lab.pools(), in_use(lab)) == ({**before, **pages}, pages)
    events = lab.zeroing_events()
    assert len(events) == 32 and are_local(events)
    lab.stop()
    eventually(lab.pools, before)


def test_pages_of_1_gib_are_grown_and_filled(lab):
    def counts():
        return lab.sh(
            f"cd {GIGANTIC}; cat nr_hugepages surplus_hugepages nr_overcommit_hugepages"
        ).split()

    # One page table in the freed gigabyte would spoil it, so nothing runs on node 3 meanwhile.
    free_it = f"taskset -pc 0-1 $$ >/dev/null && echo 0 >{GIGANTIC}/nr_hugepages &&"
    said = lab.start("-m 1G", "--grow-pool --hugepages 1G --host-nodes 3 --pin none", front=free_it)
    assert (lab.pages(), counts()) == ([{3: 1}], ["1", "0", "0"]) and warnings_in(said) == []
    lab.stop()
    eventually(counts, ["0", "0", "0"])
