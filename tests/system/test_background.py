"""--background-fill on one node. A stopped filler makes a mid-fill that lasts."""
import itertools
import json
import os
import re
import signal
import subprocess

import pytest
from fillers import BACKGROUND, HeldFiller, fill_status, filled_bytes, fillers, has_ended, status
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
    unreserved_pages,
)
from initramfs import QEMU
from qtest import SLOT, Qtest
from surroundings import Place, denying, rlimit, unprivileged, without_sys_admin

SIZE = 1024
PAGES = SIZE * MIB // PAGE
RAM = memory("file", SIZE)
BALLOON = ["-device", f"virtio-balloon-pci,addr={SLOT}"]


@pytest.fixture
def hold(spawn, tmp_path, halting_bios):
    """Starts a guest that halts, with `drivers` and a `filler` that has not begun."""
    serial, held = itertools.count(), []

    def make(args=RAM, options=(), keep_fifo=False, **more):
        filler = HeldFiller(tmp_path / f"report{next(serial)}")
        held.append(filler)
        drivers = Qtest(tmp_path / f"qtest{next(serial)}")
        args = ["-M", "pc", *halting_bios, *drivers.arguments, *args]
        guest = spawn(args, [*filler.options, "--threads", 1, *options], **more)
        guest.first_report = filler.catch(keep_fifo)
        assert guest.has_started(), guest.stderr()
        drivers.accept()
        guest.filler, guest.drivers = filler, drivers
        return guest

    yield make
    for filler in held:
        filler.kill()


def addresses(mib=SIZE):
    return range(4 * MIB, mib * MIB, PAGE)


def write_everywhere(guest, step=1):
    for address in addresses()[::step]:
        guest.drivers("writeq", address, address)


def reads_back(guest, step=1):
    return all(guest.drivers("readq", address) == address for address in addresses()[::step])


@pytest.mark.parametrize(
    "ram, options",
    [(memory(kind, 128), []) for kind in ("file", "memfd", "mem-path")]
    + [(["-m", 128], ["--hugepages", "2M"])],
    ids=["file", "memfd", "mem-path", "moved"],
)
def test_qemu_runs_on_reserved_pages_and_the_fill_follows(hold, ram, options):
    in_use, unreserved = pages_in_use(), unreserved_pages()
    guest = hold(["-S", *ram], options)
    assert (pages_in_use(), unreserved_pages()) == (in_use, unreserved - 64)
    guest.filler.finish()
    assert (pages_in_use(), unreserved_pages()) == (in_use + 64, unreserved - 64)
    assert filled_bytes(guest.pid) == 128 * MIB and mapped_pages(guest.pid) == 0
    assert "warning" not in guest.stderr()


def test_the_key_does_what_the_flag_does(tmp_path):
    (tmp_path / "config").write_text("background-fill = true\n")
    for config, expected in ((tmp_path / "config", True), (os.devnull, False)):
        [backend] = plan("--config", config, QEMU, *RAM)["backends"]
        assert backend["background"] is expected


def test_what_the_guest_writes_in_mid_fill_stays(hold):
    guest = hold()
    guest.filler.fill_some()
    write_everywhere(guest, step=3)
    assert filled_bytes(guest.pid) < SIZE * MIB
    guest.filler.finish()
    assert filled_bytes(guest.pid) == SIZE * MIB and reads_back(guest, step=3)


def test_a_guest_that_does_not_fit_is_refused_as_in_a_cold_start():
    args = [QEMU, *BARE, *memory("file", 2 * unreserved_pages() + 2)]
    cold, behind = launcher("--socket", "none", *args), launcher(*BACKGROUND, *args)
    assert (behind.returncode, behind.stderr) == (125, cold.stderr)


def test_of_two_with_room_for_one_the_second_is_refused_before_the_first_is_full(hold, start):
    with reserve_the_rest(but=PAGES + 32):
        first = hold()
        first.filler.fill_some()
        second = launcher(*BACKGROUND, QEMU, *BARE, *memory("file", 66))
        assert second.returncode == 125 and "needs 33 pages" in second.stderr
        small = start(["-S", *memory("file", 64)], BACKGROUND)
        eventually(lambda: filled_bytes(small.pid), 64 * MIB)
        assert filled_bytes(first.pid) < SIZE * MIB
        first.filler.finish()
        assert filled_bytes(first.pid) == SIZE * MIB


def test_of_two_at_once_with_room_for_one_exactly_one_starts(spawn):
    with reserve_the_rest(but=PAGES):
        guests = [spawn(["-S", *RAM], BACKGROUND) for _ in range(2)]
        assert sorted(guest.has_started() for guest in guests) == [False, True]
        assert {guest.process.wait(60) for guest in guests if not guest.started} == {125}


def test_a_guest_outlives_its_filler_and_keeps_its_reservation(hold):
    guest = hold()
    guest.filler.fill_some()
    guest.filler.kill()
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], findings) == ("stopped", ["fill-stopped"]) and "died" in fill["note"]
    with reserve_the_rest():
        write_everywhere(guest)
        assert reads_back(guest)


def test_the_filler_ends_with_its_guest_and_fills_no_further(hold):
    in_use = pages_in_use()
    guest = hold()
    guest.filler.fill_some()
    # Our own descriptor keeps the file, to see how far it got.
    with open(f"/proc/{guest.pid}/fd/{descriptor_of_ram(guest)}", "rb") as file:
        guest.stop()
        guest.filler.finish()
        assert os.fstat(file.fileno()).st_blocks * 512 < SIZE * MIB
    assert pages_in_use() == in_use and not guest.filler.report.exists()


def descriptor_of_ram(guest):
    return re.search(r"mem-path=/proc/self/fd/(\d+)", proc(guest.pid, "cmdline"))[1]


@pytest.mark.parametrize(
    "more, place", [([], Place()), (BALLOON, without_sys_admin())], ids=["plain", "guarded"]
)
def test_twenty_restarts_in_mid_fill_on_a_full_pool(spawn, more, place):
    caught = 0
    with reserve_the_rest(but=PAGES):
        for _ in range(200):
            guest = spawn(["-S", *RAM, *more], [*BACKGROUND, "--threads", 1], place.prefix)
            assert guest.has_started() and "filling 1 GiB" in guest.stderr(), guest.stderr()
            eventually(lambda pid=guest.pid: filled_bytes(pid) > 0)
            caught += filled_bytes(guest.pid) < SIZE * MIB
            guest.stop()
            if caught > 20:
                return
    pytest.fail(f"only {caught} guests were killed in mid-fill")


def test_a_restart_waits_for_the_pages_that_a_slow_filler_still_has(hold, spawn):
    with reserve_the_rest(but=PAGES):
        first = hold()
        first.filler.fill_some()
        first.stop()
        second = spawn(["-S", *RAM], BACKGROUND)
        eventually(lambda: "nanosleep" in proc(second.pid, "wchan"))
        first.filler.finish()
        assert second.has_started(), second.stderr()


def test_a_qemu_that_fails_leaves_nothing():
    unreserved = unreserved_pages()
    result = launcher(*BACKGROUND, QEMU, *BARE, *RAM, "-device", "no-such-device")
    assert result.returncode == 1 and "filling 1 GiB" in result.stderr
    eventually(lambda: (unreserved_pages(), fillers()), (unreserved, set()))


FOREGROUND = {
    "mem-lock": (["-overcommit", "mem-lock=on"], [], lambda _: Place()),
    "-incoming": (["-incoming", "defer"], [], lambda _: Place()),
    "free page reporting": (
        ["-device", "virtio-balloon-pci,free-page-reporting=on"],
        [],
        lambda _: Place(),
    ),
    "not handed over": ([], ["--no-handover"], lambda _: Place()),
    "limit on processes": (
        [],
        ["--threads", 500],
        lambda public: rlimit("NPROC", 400, unprivileged(public)),
    ),
    "inotify": ([], [], lambda _: denying("EPERM", "inotify_init1")),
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


def test_a_named_file_is_filled_first(named_file, spawn):
    ram = memory("file", more="prealloc=on,share=on", path=named_file)
    check_filled_first(spawn(["-S", *ram], BACKGROUND), "named file")


def test_ordinary_ram_is_filled_first(start):
    guest = start(["-S", *memory("ram", 256)], BACKGROUND)
    assert int(re.search(r"RssAnon:\s+(\d+)", proc(guest.pid, "status"))[1]) >= 256 << 10
    assert "not in the background, as ordinary RAM" in guest.stderr()


def test_a_vfio_guest_is_planned_for_the_foreground():
    [backend] = plan(*BACKGROUND, QEMU, *RAM, "-device", "vfio-pci,host=81:00.0")["backends"]
    assert not backend["background"] and "as VFIO" in backend["reason"]


@pytest.mark.parametrize("place", [Place(), without_sys_admin()], ids=["own-mount", "guard"])
def test_what_a_balloon_discards_in_mid_fill_stays_away_and_reserved(hold, place):
    guest = hold([*RAM, *BALLOON], prefix=place.prefix)
    unreserved, hole = unreserved_pages(), range((SIZE - 32) * MIB, SIZE * MIB, PAGE)
    for address in hole:
        guest.drivers("writeb", address, 1)
    guest.filler.fill_some()
    before = filled_bytes(guest.pid)
    guest.drivers.inflate_balloon(hole.start, 32 * MIB)
    assert filled_bytes(guest.pid) <= before - 30 * MIB
    guest.filler.finish()
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], findings) == ("stopped", ["fill-stopped"])
    assert "stopped, as the guest discarded pages of backend m" in guest.stderr()
    eventually(unreserved_pages, unreserved)
    before = filled_bytes(guest.pid)
    with reserve_the_rest():
        for address in hole:
            assert guest.drivers("readb", address) == 0
        assert filled_bytes(guest.pid) == before + 32 * MIB
        write_everywhere(guest)


@pytest.mark.parametrize("kind", ["file", "memfd"])
@pytest.mark.parametrize("begun", [False, True], ids=["before", "during"])
def test_a_dimm_that_is_unplugged_in_mid_fill_goes_back_to_the_pool(hold, kind, begun):
    in_use, unreserved = pages_in_use(), unreserved_pages()
    dimm = memory(kind, 512)[3].replace("id=m", "id=d")
    args = [*memory(kind, 512), "-m", "512,slots=1,maxmem=2G", "-object", dimm]
    guest = hold([*args, "-device", "pc-dimm,id=dimm,memdev=d"])
    if begun:
        guest.filler.fill_some()
    guest.qmp("device_del", id="dimm")
    guest.drivers.eject_dimm(0)
    eventually(lambda: guest.qmp("query-memory-devices"), [])
    guest.qmp("object-del", id="d")
    eventually(lambda: proc(guest.pid, "numa_maps").count(" huge"), 1)
    guest.filler.finish()
    assert (pages_in_use(), unreserved_pages()) == (in_use + 256, unreserved - 256)
    fill, findings = fill_status(guest.pid)
    assert (fill["state"], fill["total_bytes"], findings) == ("full", 512 * MIB, [])


def test_an_outgoing_migration_in_mid_fill(hold, start, tmp_path, halting_bios):
    source = hold(memory("file", 512))
    drivers = Qtest(tmp_path / "target")
    args = ["-M", "pc", *halting_bios, *drivers.arguments, *memory("file", 512, "prealloc=off")]
    target = start([*args, "-incoming", f"unix:{tmp_path}/migration"], None)
    drivers.accept()
    source.filler.fill_some()
    for address in addresses(512)[::5]:
        source.drivers("writeq", address, address)
    assert filled_bytes(source.pid) < 512 * MIB
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 34})
    source.qmp("migrate", uri=f"unix:{tmp_path}/migration")
    eventually(lambda: target.qmp("query-migrate").get("status"), "completed", seconds=60)
    assert all(drivers("readq", address) == address for address in addresses(512)[::5])
    assert filled_bytes(source.pid) == 512 * MIB
    source.filler.finish()
    assert fill_status(source.pid)[0]["state"] == "full"


def gauges(pid):
    pattern = rf'^qemu_prealloc_background_(\w+){{.*pid="{pid}".*}} (\S+)$'
    return {name: float(value) for name, value in re.findall(pattern, status("--prometheus"), re.M)}


def test_status_follows_the_fill_in_each_form(hold):
    guest = hold(["-S", *RAM])
    for advance, state in ((guest.filler.fill_some, "filling"), (guest.filler.finish, "full")):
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
    assert guest.first_report["background_fill"]["state"] == "filling"
    assert guest.first_report["placement"] == [] and "complete" not in guest.stderr()
    guest.filler.finish()
    report = json.loads(guest.filler.report.read_text())
    assert report["background_fill"]["state"] == "full" and report["background_fill"]["ms"] > 0
    assert [place["pages"] for place in report["placement"]] == [PAGES]
    assert "the background fill of 1 GiB is complete" in guest.stderr().splitlines()[-1]


def test_a_report_that_nobody_reads_any_more_does_not_keep_the_filler(hold):
    guest = hold(memory("file"), keep_fifo=True)
    guest.filler.finish()
    assert fill_status(guest.pid)[0]["state"] == "full"


def test_under_daemonize_the_callers_pipes_close_before_the_fill(tmp_path):
    filler = HeldFiller(tmp_path / "report")
    command = [LAUNCHER, *filler.options, QEMU, *BARE, "-S", *RAM, "-daemonize"]
    with subprocess.Popen(
        [*command, "-pidfile", tmp_path / "pid"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as caller:
        try:
            filler.catch()
            assert b"in the background" in caller.communicate(timeout=30)[1]
            pid = int((tmp_path / "pid").read_text())
            assert (caller.returncode, filled_bytes(pid)) == (0, 0)
            filler.finish()
            assert filled_bytes(pid) == SIZE * MIB and fill_status(pid)[0]["state"] == "full"
        finally:
            filler.kill()
            pid = int((tmp_path / "pid").read_text())
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: has_ended(pid))


@pytest.mark.parametrize("niceness", [0, 5])
def test_the_filler_has_the_guests_priority(hold, niceness):
    guest = hold(prefix=["nice", "-n", str(niceness)])
    guest.filler.fill_some()

    def priority(thread):
        return os.sched_getscheduler(thread), os.getpriority(os.PRIO_PROCESS, thread)

    threads = guest.filler.threads()
    assert len(threads) == 2 and set(map(priority, threads)) == {priority(guest.pid)}


@pytest.mark.parametrize("whose", ["its own", "a neighbour's"])
def test_the_filler_keeps_off_a_dedicated_cpu(hold, start, whose):
    cpu = min(os.sched_getaffinity(0))
    pin = ["--pin", cpu]
    if whose != "its own":
        start(["-S"], pin)
    guest = hold(options=pin if whose == "its own" else [])
    guest.filler.fill_some()
    masks = [os.sched_getaffinity(thread) for thread in guest.filler.threads()]
    assert len(masks) == 2 and not any(cpu in mask for mask in masks)


def test_the_fillers_own_memory_does_not_grow_with_the_guest(hold):
    def own_kib(mib):
        guest = hold(memory("file", mib))
        guest.filler.fill_some()
        kib = int(re.search(r"RssAnon:\s+(\d+)", proc(guest.filler.pid, "status"))[1])
        guest.filler.kill()
        guest.stop()
        return kib

    small = own_kib(512)
    assert own_kib(2 * unreserved_pages()) <= small + 64
