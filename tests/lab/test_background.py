"""Background fills and parallel growth on four nodes. Node n has CPUs 2n and 2n+1."""
from collections import Counter
from unittest import mock

import numalab
import pytest
from harness import eventually
from kvm_lab import CHECK_RAM, KvmLab
from labs import TRACE, cell
from ram_check import LAST_LINE, parse, sound

POOLS = {0: 64, 1: 64, 2: 64, 3: 64}
HALT = "-bios /halt"
OVERCOMMIT = "/proc/sys/vm/nr_overcommit_hugepages"
GIGANTIC = "/sys/kernel/mm/hugepages/hugepages-1048576kB"
COUNT_SURPLUS = f"""cd {TRACE}
for name in alloc_surplus_huge_page alloc_surplus_hugetlb_folio; do
    echo "p:surplus $name" 2>/dev/null >>kprobe_events
done; echo 1 >events/kprobes/surplus/enable"""
# The process that forks a filler has its name for a moment, and leads its session.
NEW_FILLER = "grep -hs '(prealloc-filler) [RS]' /proc/[0-9]*/stat | awk '$1 != $6 {print $1}'"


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
    lab.sh(COUNT_SURPLUS)
    yield lab
    lab.close()


def reserve(lab, args, options="", name="g"):
    """Launches up to the report, a FIFO, and stops the filler there. `lab.stop` ends that too."""
    lab.sh(f"rm -f {name}.report; mkfifo {name}.report")
    lab.launch(args, f"--background-fill --report {name}.report {options}", name)
    lab.sh(
        f'until pid=$({NEW_FILLER}); [ "$pid" ]; do\n'
        f"[ -e /proc/$(cat {name}.pid)/exe ] || {{ cat {name}.err; exit 1; }}; done\n"
        f"kill -STOP $pid; echo $pid >{name}-filler.pid"
    )


def run_qemu(name="g"):
    return f"cat {name}.report >/dev/null; rm {name}.report\n"


def finish(lab, name="g", first=""):
    lab.sh(
        f"read filler <{name}-filler.pid; rm {name}-filler.pid; {first}\n"
        "kill -CONT $filler; while [ -e /proc/$filler/exe ]; do sleep 0.05; done"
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
    # The guest begins, and waits for the filler to begin too. Then they race.
    race = f"""{run_qemu()}{until_count(lab, min(pages), "free", "-le 62")}
        kill -STOP $guest; read left <{free}; kill -CONT $filler
        while read n <{free}; [ $n -ge $((left - 1)) -a -e /proc/$filler/exe ]; do :; done
        kill -CONT $guest"""
    for _ in range(5):  # until neither of the two has been too slow to take part
        reserve(lab, f"{CHECK_RAM} -m {mib}" + cell("a", mib, binding), "--threads 1")
        finish(lab, first="read guest <g.pid\n" + race)
        assert parse(lab.wait_for(LAST_LINE)) == sound(mib)
        assert lab.pages() == [pages] and lab.warnings() == ""
        events = lab.zeroing_events()
        assert Counter(event.node for event in events) == pages
        guests_threads = set(map(int, lab.sh("ls /proc/$(cat g.pid)/task").split()))
        fillers = [event for event in events if event.thread not in guests_threads]
        assert are_local(fillers)  # a vCPU zeroes what it touches, wherever it runs
        if 0 < len(fillers) < len(events):
            break
        lab.reset()
    else:
        pytest.fail("the guest and the filler never overlapped")
    fill, spilled = fill_of(lab)
    assert (fill["state"], by_node(fill["placement"]), spilled) == ("full", pages, [])


def test_the_filler_zeroes_locally_in_the_kernels_own_interleave(lab):
    reserve(lab, f"-S {HALT} -m 64" + cell("a", 64, "interleave 0-3"))
    finish(lab, first=run_qemu())
    events = sorted(lab.zeroing_events(), key=lambda event: event.address)
    assert [event.node for event in events] == [0, 1, 2, 3] * 8 and are_local(events)


def test_the_filler_leaves_a_node_whose_cpus_are_all_dedicated(lab):
    reserve(lab, f"-S {HALT} -m 32 -smp 2" + cell("a", 32, "bind 1"), "--pin 2,3")
    finish(lab, first=run_qemu())
    [(node, (cpus, count))] = lab.zeroed_by().items()
    assert (node, count) == (1, 16) and not cpus & {2, 3}


@pytest.mark.parametrize("first_touch", ["guest", "filler"])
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


def test_uneven_shares_are_filled_first(lab):
    said = lab.start("-m 160" + cell("a", 160, "preferred 3"), "--background-fill")
    assert lab.pages() == [{3: 64, 0: 16}] and "not in the background, as no policy" in said


def test_overcommitted_pages_are_filled_first(lab):
    lab.set_pools({})
    lab.sh(f"echo 16 >{OVERCOMMIT}")
    try:
        said = lab.start("-m 32" + cell("a", 32, "bind 2"), "--background-fill")
    finally:
        lab.sh(f"echo 0 >{OVERCOMMIT}")
    assert lab.pages() == [{2: 16}] and "not in the background, as overcommitted" in said


def surplus_allocations(lab):
    return lab.sh(f"cat {TRACE}/trace").count(" surplus: ")


def is_settled(lab):
    return (lab.pools("surplus"), lab.sh(f"cat {OVERCOMMIT}")) == ({}, "0\n")


@pytest.mark.parametrize(
    "before, cells, pages",
    [
        ({}, cell("a", 64, "bind 2"), {2: 32}),
        ({}, cell("a", 64, "interleave 0-3"), {0: 8, 1: 8, 2: 8, 3: 8}),
        ({0: 9, 1: 4}, cell("a", 48, "bind 1") + cell("b", 16, "bind 3"), {1: 24, 3: 8}),
    ],
    ids=["one", "interleave", "some-there"],
)
def test_a_fill_grows_the_right_nodes(lab, before, cells, pages):
    lab.set_pools(before)
    lab.start("-m 64" + cells, "--grow-pool", front="taskset -c 0")
    assert (lab.pools(), in_use(lab)) == ({**before, **pages}, pages) and is_settled(lab)
    events = lab.zeroing_events()
    assert len(events) == 32 and are_local(events)
    assert surplus_allocations(lab) == 32 - before.get(1, 0)
    lab.stop()
    eventually(lab.pools, before)


def stop_in_mid_growth(lab):
    """Leaves a launcher stopped that grows nodes 0 and 1 by 128 pages each."""
    lab.set_pools({})
    command = lab.command("-m 512" + cell("a", 512, "interleave 0-1"), "--grow-pool --threads 1")
    lab.sh(
        f"{command} >g.err 2>&1 & echo $! >launcher.pid\n"
        + until_count(lab, 0, "surplus", "-gt 0")
        + until_count(lab, 1, "surplus", "-gt 0")
        + "kill -STOP $!"
    )
    assert lab.sh(f"cat {OVERCOMMIT}") == "256\n"


def test_a_grower_of_several_nodes_is_killed_in_mid_fill(lab):
    stop_in_mid_growth(lab)
    lab.stop("launcher")
    eventually(lambda: (lab.pools(), is_settled(lab)), ({}, True))


def test_two_grow_different_nodes_at_once(lab):
    stop_in_mid_growth(lab)
    lab.start("-m 32" + cell("a", 32, "bind 2"), "--grow-pool", "second")
    assert lab.pages("second") == [{2: 16}]
    lab.sh(
        "pid=$(cat launcher.pid); rm launcher.pid; kill -CONT $pid\n"
        "while [ -e /proc/$pid/exe ]; do sleep 0.1; done"
    )
    assert lab.pages() == [{0: 128, 1: 128}] and is_settled(lab)
    assert in_use(lab) == {0: 128, 1: 128, 2: 16}
    lab.stop()
    eventually(lab.pools, {})


def test_pages_of_1_gib_are_grown_the_serial_way_where_they_cannot_be_overcommitted(lab):
    def counts():
        return lab.sh(
            f"cd {GIGANTIC}; cat nr_hugepages surplus_hugepages nr_overcommit_hugepages"
        ).split()

    assert lab.run(f"echo 1 >{GIGANTIC}/nr_overcommit_hugepages")[0] != 0
    # One page table in the freed gigabyte would spoil it, so nothing runs on node 3 meanwhile.
    free_it = f"taskset -pc 0-1 $$ >/dev/null && echo 0 >{GIGANTIC}/nr_hugepages &&"
    said = lab.start("-m 1G", "--grow-pool --hugepages 1G --host-nodes 3", front=free_it)
    assert (lab.pages(), counts()) == ([{3: 1}], ["1", "0", "0"]) and "warning" not in said
    lab.stop()
    eventually(counts, ["0", "0", "0"])
