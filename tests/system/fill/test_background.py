"""--background-fill on one node."""
import itertools
import json
import mmap
import os
import re
import signal
import subprocess

import pytest
from companions import (
    BACKGROUND,
    WaitingCompanion,
    companions,
    fill_status,
    filled_bytes,
    has_ended,
    kib,
    status,
)
from harness import (
    BARE,
    LAUNCHER,
    MIB,
    PAGE,
    eventually,
    launcher,
    mapped_pages,
    memory,
    pages_in_use,
    plan,
    proc,
    reserve_the_rest,
    resident_bytes,
    run_as,
    unreserved_pages,
)
from initramfs import QEMU
from qtest import SLOT, Qtest
from surroundings import Place, rlimit, unprivileged

pytestmark = pytest.mark.main_job

SIZE = 1024
PAGES = SIZE * MIB // PAGE
RAM = memory("file", SIZE)
BALLOON = ["-device", f"virtio-balloon-pci,addr={SLOT}"]


@pytest.fixture
def hold(spawn, tmp_path, halting_bios):
    """Starts a guest that halts, with `drivers`, a `report` and a waiting `companion`."""
    serial, held = itertools.count(), []

    def make(args=RAM, options=(), **more):
        companion = WaitingCompanion(tmp_path / f"gate{next(serial)}")
        held.append(companion)
        drivers, report = Qtest(tmp_path / f"qtest{next(serial)}"), tmp_path / f"report{len(held)}"
        args = ["-M", "pc", *halting_bios, *drivers.arguments, *companion.arguments, *args]
        guest = spawn(args, [*BACKGROUND, "--report", report, "--threads", 1, *options], **more)
        companion.catch()
        assert guest.has_started(), guest.stderr()
        drivers.accept()
        companion.qemu = guest.pid
        guest.companion, guest.drivers, guest.report = companion, drivers, report
        return guest

    yield make
    for companion in held:
        companion.kill()


def addresses(mib=SIZE):
    return range(4 * MIB, mib * MIB, PAGE)


def write_everywhere(guest, step=1):
    for address in addresses()[::step]:
        guest.drivers("writeq", address, address)


def reads_back(guest, step=1):
    return all(guest.drivers("readq", address) == address for address in addresses()[::step])


@pytest.mark.parametrize(
    "ram, options",
    [(memory(kind, 128), []) for kind in ("shared", "file", "memfd", "mem-path")]
    + [(["-m", 128], ["--hugepages", "2M"])],
    ids=["shared", "file", "memfd", "mem-path", "moved"],
)
def test_qemu_runs_on_reserved_pages_and_the_fill_follows(hold, ram, options):
    in_use, unreserved = pages_in_use(), unreserved_pages()
    guest = hold(["-S", *ram], options)
    assert (pages_in_use(), unreserved_pages()) == (in_use, unreserved - 64)
    guest.companion.finish()
    assert (pages_in_use(), unreserved_pages()) == (in_use + 64, unreserved - 64)
    assert filled_bytes(guest.pid) == 128 * MIB
    assert guest.warnings() == []


def test_the_key_does_what_the_flag_does(tmp_path):
    (tmp_path / "config").write_text("background-fill = true\n")
    for config, expected in ((tmp_path / "config", True), (os.devnull, False)):
        [backend] = plan("--config", config, QEMU, *RAM)["backends"]
        assert backend["background"] is expected


@pytest.mark.parametrize("kind", ["shared", "file", "memfd", "ram", "small-memfd"])
def test_what_the_guest_writes_in_mid_fill_stays(hold, kind):
    guest = hold(memory(kind, SIZE))
    assert resident_bytes(guest.pid, SIZE * MIB) <= PAGE
    guest.companion.fill_some()
    write_everywhere(guest, step=3)
    assert resident_bytes(guest.pid, SIZE * MIB) < SIZE * MIB
    guest.companion.finish()
    assert resident_bytes(guest.pid, SIZE * MIB) == SIZE * MIB and reads_back(guest, step=3)
    assert fill_status(guest.pid)[0]["state"] == "full"


def test_a_named_file_keeps_its_data(named_file, hold):
    with open(named_file, "w+b") as file:
        file.truncate(64 * MIB)
        with mmap.mmap(file.fileno(), 64 * MIB) as view:
            view[5 * PAGE] = 42
    guest = hold(memory(path=named_file))
    guest.companion.finish()
    assert (named_file.stat().st_blocks * 512, guest.drivers("readb", 5 * PAGE)) == (64 * MIB, 42)


def test_a_guest_that_does_not_fit_is_refused_as_in_a_cold_start():
    args = [QEMU, *BARE, *memory("file", 2 * unreserved_pages() + 2)]
    cold, behind = launcher("--socket", "none", *args), launcher(*BACKGROUND, *args)
    assert (behind.returncode, behind.stderr) == (125, cold.stderr)


def test_of_two_with_room_for_one_the_second_is_refused_before_the_first_is_full(hold, start):
    with reserve_the_rest(but=PAGES + 32):
        first = hold()
        first.companion.fill_some()
        second = launcher(*BACKGROUND, QEMU, *BARE, *memory("file", 66))
        assert second.returncode == 125 and "needs 33 pages" in second.stderr
        small = start(["-S", *memory("file", 64)], BACKGROUND)
        eventually(lambda: filled_bytes(small.pid), 64 * MIB)
        assert filled_bytes(first.pid) < SIZE * MIB
        first.companion.finish()
        assert filled_bytes(first.pid) == SIZE * MIB


def test_of_two_at_once_with_room_for_one_exactly_one_starts(spawn):
    with reserve_the_rest(but=PAGES):
        guests = [spawn(["-S", *RAM], BACKGROUND) for _ in range(2)]
        assert sorted(guest.has_started() for guest in guests) == [False, True]
        assert {guest.process.wait(60) for guest in guests if not guest.started} == {125}


def test_a_guest_outlives_its_companion_and_keeps_its_reservation(hold):
    guest = hold()
    guest.companion.fill_some()
    guest.companion.kill()
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], findings) == ("stopped", ["fill-stopped"]) and "died" in fill["note"]
    with reserve_the_rest():
        write_everywhere(guest)
        assert reads_back(guest)


def test_the_pages_go_back_with_the_guest_whatever_its_companion_does(hold):
    in_use, unreserved = pages_in_use(), unreserved_pages()
    guest = hold()
    guest.companion.fill_some()
    guest.stop()
    assert (pages_in_use(), unreserved_pages()) == (in_use, unreserved)
    guest.companion.finish()


def test_twenty_restarts_in_mid_fill_on_a_full_pool(spawn):
    caught = 0
    with reserve_the_rest(but=PAGES):
        for _ in range(200):
            guest = spawn(["-S", *RAM], [*BACKGROUND, "--threads", 1])
            assert guest.has_started() and "filling 1 GiB" in guest.stderr(), guest.stderr()
            eventually(lambda pid=guest.pid: filled_bytes(pid) > 0)
            caught += filled_bytes(guest.pid) < SIZE * MIB
            guest.stop()
            if caught > 20:
                return
    pytest.fail(f"only {caught} guests were killed in mid-fill")


def test_a_qemu_that_fails_leaves_nothing():
    unreserved = unreserved_pages()
    result = launcher(*BACKGROUND, QEMU, *BARE, *RAM, "-device", "no-such-device")
    assert result.returncode == 1 and "filling 1 GiB" in result.stderr
    eventually(lambda: (unreserved_pages(), companions()), (unreserved, set()))


FOREGROUND = {
    "mem-lock": (["-overcommit", "mem-lock=on"], [], lambda _: Place()),
    "-incoming": (["-incoming", "defer"], [], lambda _: Place()),
    "free page reporting": (
        ["-device", "virtio-balloon-pci,free-page-reporting=on"],
        [],
        lambda _: Place(),
    ),
    "limit on processes": (
        [],
        ["--threads", 500],
        lambda public: rlimit("NPROC", 400, unprivileged(public)),
    ),
    "CAP_SYS_PTRACE": (
        run_as("nobody"),
        [],
        lambda _: Place(["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]),
    ),
}


def check_filled_first(guest, why):
    assert guest.has_started(), guest.stderr()
    assert mapped_pages(guest.pid) == 32 and fill_status(guest.pid) == (None, [])
    assert re.search(f"not in the background, as .*{why}", guest.stderr()), guest.stderr()


@pytest.mark.parametrize("why", FOREGROUND)
def test_where_the_background_cannot_help_it_fills_first_and_says_why(confine, public, why):
    args, options, place = FOREGROUND[why]
    guest = confine(place(public), ["-S", *memory("file"), *args], [*BACKGROUND, *options])
    check_filled_first(guest, why)


def test_a_vfio_guest_is_planned_for_the_foreground():
    [backend] = plan(*BACKGROUND, QEMU, *RAM, "-device", "vfio-pci,host=81:00.0")["backends"]
    assert not backend["background"] and "as VFIO" in backend["reason"]


@pytest.mark.parametrize("kind", ["shared", "file", "ram"])
def test_what_a_balloon_discards_in_mid_fill_stays_away(hold, kind):
    guest = hold([*memory(kind, SIZE), *BALLOON])
    hole = range((SIZE - 32) * MIB, SIZE * MIB, PAGE)
    for address in hole:
        guest.drivers("writeb", address, 1)
    guest.companion.fill_some()
    guest.drivers.inflate_balloon(hole.start, 32 * MIB)
    guest.companion.finish()
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], findings) == ("stopped", ["fill-stopped"])
    assert "stopped, as the guest's balloon has inflated" in guest.stderr()
    assert resident_bytes(guest.pid, SIZE * MIB) <= (SIZE - 32) * MIB


@pytest.mark.parametrize("kind", ["file", "memfd"])
@pytest.mark.parametrize("begun", [False, True], ids=["before", "during"])
def test_a_dimm_that_is_unplugged_in_mid_fill_goes_back_to_the_pool(hold, kind, begun):
    in_use, unreserved = pages_in_use(), unreserved_pages()
    dimm = memory(kind, 512)[3].replace("id=m", "id=d")
    args = [*memory(kind, 512), "-m", "512,slots=1,maxmem=2G", "-object", dimm]
    guest = hold([*args, "-device", "pc-dimm,id=dimm,memdev=d"])
    if begun:
        guest.companion.fill_some()
    guest.qmp("device_del", id="dimm")
    guest.drivers.eject_dimm(0)
    eventually(lambda: guest.qmp("query-memory-devices"), [])
    guest.qmp("object-del", id="d")
    eventually(lambda: proc(guest.pid, "numa_maps").count(" huge"), 1)
    guest.companion.finish()
    assert (pages_in_use(), unreserved_pages()) == (in_use + 256, unreserved - 256)
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], fill["total_bytes"], findings) == ("full", 512 * MIB, [])


def test_an_outgoing_migration_in_mid_fill(hold, start, tmp_path, halting_bios):
    source = hold(memory("file", 512))
    drivers = Qtest(tmp_path / "target")
    args = ["-M", "pc", *halting_bios, *drivers.arguments, *memory("file", 512, "prealloc=off")]
    target = start([*args, "-incoming", f"unix:{tmp_path}/migration"], None)
    drivers.accept()
    source.companion.fill_some()
    for address in addresses(512)[::5]:
        source.drivers("writeq", address, address)
    assert filled_bytes(source.pid) < 512 * MIB
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 34})
    source.qmp("migrate", uri=f"unix:{tmp_path}/migration")
    eventually(lambda: target.qmp("query-migrate").get("status"), "completed", seconds=60)
    assert all(drivers("readq", address) == address for address in addresses(512)[::5])
    source.companion.finish()
    assert filled_bytes(source.pid) == 512 * MIB
    assert fill_status(source.pid)[0]["state"] == "full"


def gauges(pid):
    pattern = rf'^qemu_prealloc_background_(\w+){{.*pid="{pid}".*}} (\S+)$'
    return {name: float(value) for name, value in re.findall(pattern, status("--prometheus"), re.M)}


def test_status_follows_the_fill_in_each_form(hold):
    guest = hold(["-S", *RAM])
    for advance, state in (
        (guest.companion.fill_some, "filling"),
        (guest.companion.finish, "full"),
    ):
        advance()
        filled, total = filled_bytes(guest.pid), SIZE * MIB
        assert (filled == total) == (state == "full")
        fill, findings = fill_status(guest.pid)
        assert (fill["state"], fill["filled_bytes"], fill["total_bytes"]) == (state, filled, total)
        assert findings == []
        assert gauges(guest.pid) == {
            "filled_bytes": filled,
            "total_bytes": total,
            "filling": state == "filling",
        }
        size = "1 GiB" if state == "full" else f"{filled // MIB} MiB"
        bar = rf"  background fill \[[#.]+\] {size} of 1 GiB, {state}\n"
        line = rf"\nPID {guest.pid}\n(  .*\n)+{bar}"
        assert re.search(line, status())
    assert fill["placement"] == fill["planned"] == [{"node": 0, "page_size": PAGE, "pages": PAGES}]


def test_the_report_and_the_log_tell_the_end(hold):
    guest = hold()
    first = json.loads(guest.report.read_text())
    assert first["background_fill"]["state"] == "filling"
    assert first["placement"] == [] and "complete" not in guest.stderr()
    guest.companion.finish()
    report = json.loads(guest.report.read_text())
    assert report["background_fill"]["state"] == "full" and report["background_fill"]["ms"] > 0
    assert [place["pages"] for place in report["placement"]] == [PAGES]
    assert "the background fill of 1 GiB is complete" in guest.stderr().splitlines()[-1]


def test_under_daemonize_the_callers_pipes_close_before_the_fill(tmp_path):
    companion = WaitingCompanion(tmp_path / "gate")
    command = [LAUNCHER, *BACKGROUND, QEMU, *BARE, "-S", *RAM, *companion.arguments, "-daemonize"]
    with subprocess.Popen(
        [*command, "-pidfile", tmp_path / "pid"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as caller:
        try:
            companion.catch()
            assert b"in the background" in caller.communicate(timeout=30)[1]
            pid = int((tmp_path / "pid").read_text())
            assert (caller.returncode, filled_bytes(pid)) == (0, 0)
            companion.finish()
            assert filled_bytes(pid) == SIZE * MIB and fill_status(pid)[0]["state"] == "full"
        finally:
            companion.kill()
            pid = int((tmp_path / "pid").read_text())
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: has_ended(pid))


@pytest.mark.parametrize("niceness", [0, 5])
def test_the_companion_has_the_guests_priority(hold, niceness):
    guest = hold(prefix=["nice", "-n", str(niceness)])
    guest.companion.fill_some()

    def priority(thread):
        return os.sched_getscheduler(thread), os.getpriority(os.PRIO_PROCESS, thread)

    threads = guest.companion.threads()
    assert len(threads) == 2 and set(map(priority, threads)) == {priority(guest.pid)}


@pytest.mark.parametrize("whose", ["its own", "a neighbour's"])
def test_the_companion_keeps_off_a_dedicated_cpu(hold, start, whose):
    cpu = min(os.sched_getaffinity(0))
    pin = ["--pin", cpu]
    if whose != "its own":
        start(["-S"], pin)
    guest = hold(options=pin if whose == "its own" else [])
    guest.companion.fill_some()
    masks = [os.sched_getaffinity(thread) for thread in guest.companion.threads()]
    assert len(masks) == 2 and not any(cpu in mask for mask in masks)


def test_the_companions_own_memory_does_not_grow_with_the_guest(hold):
    def own_kib(mib):
        guest = hold(memory("file", mib))
        guest.companion.fill_some()
        own = kib(guest.companion.pid, "RssAnon")
        guest.companion.kill()
        guest.stop()
        return own

    small = own_kib(512)
    assert own_kib(2 * unreserved_pages()) <= small + 64
