"""When QEMU discards pages, the pool and the guest must fare as they do under plain QEMU."""
import itertools
import re

import pytest
from harness import MIB, PAGE, eventually, memory, pool, proc, reserve_the_rest, resident_bytes
from qtest import SLOT, Qtest

SIZE = 128
HOLE = (64 * MIB, 32 * MIB)
BALLOON = ["-device", f"virtio-balloon-pci,addr={SLOT}"]
REPORTING = ["-device", f"virtio-balloon-pci,addr={SLOT},free-page-reporting=on"]
KINDS = pytest.mark.parametrize(
    "kind", ["shared", "file", "memfd", "mem-path", "ram", "small-memfd", "tmpfs"]
)


@pytest.fixture
def boot(start, tmp_path, halting_bios):
    """Starts a guest that halts, and returns it with its `drivers`."""
    serial = itertools.count()

    def make(args, options=()):
        drivers = Qtest(tmp_path / f"qtest{next(serial)}")
        guest = start(["-M", "pc", *halting_bios, *drivers.arguments, *args], options)
        assert guest.warnings() == [] and ("filled" in guest.stderr() or options is None)
        drivers.accept()
        guest.drivers = drivers
        return guest

    return make


def counts(guest):
    return pool("free"), pool("resv"), resident_bytes(guest.pid, SIZE * MIB)


def counted_bytes(pid):
    """Not from smaps: while that is read, Linux skips a discard of private hugepages."""
    kibs = re.findall(r"(?:RssAnon|RssShmem|HugetlbPages):\s+(\d+)", proc(pid, "status"))
    return sum(map(int, kibs)) << 10


def survives_a_neighbour(guest):
    with reserve_the_rest():
        try:
            for address in range(4 * MIB, SIZE * MIB, PAGE):
                guest.drivers("writeb", address, 1)
        except (EOFError, ConnectionError):
            return False
    return True


@KINDS
@pytest.mark.parametrize(
    "device, discard",
    [(BALLOON, Qtest.inflate_balloon), (REPORTING, Qtest.report_free_pages)],
    ids=["balloon", "reporting"],
)
def test_pages_that_the_guest_gives_up(boot, kind, device, discard):
    def fate(options):
        guest = boot([*memory(kind, SIZE), *device], options)
        discard(guest.drivers, *HOLE)
        after = counts(guest), survives_a_neighbour(guest)
        guest.stop()
        return after

    wrapped = fate([])
    assert wrapped == fate(None) and wrapped[0][2] == SIZE * MIB - HOLE[1]


def test_ram_that_is_moved_to_hugepages_keeps_its_reservation_as_private_ram_does(boot):
    def fate(ram, options):
        guest = boot([*ram, *BALLOON], options)
        guest.drivers.inflate_balloon(*HOLE)
        after = counts(guest), survives_a_neighbour(guest)
        guest.stop()
        return after

    assert fate(["-m", SIZE], ["--hugepages", "2M"]) == fate(memory("file", SIZE), None)


@KINDS
def test_an_incoming_postcopy(boot, tmp_path, kind):
    source = boot(memory(kind, SIZE), None)
    target = boot([*memory(kind, SIZE), "-incoming", "defer"])
    last = SIZE * MIB - 8
    source.drivers("writeq", last, 0x1122334455667788)
    for guest in (source, target):
        postcopy = {"capability": "postcopy-ram", "state": True}
        guest.qmp("migrate-set-capabilities", capabilities=[postcopy])
    # The target discards all its RAM at the start. At this rate over half stays empty a minute.
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 2000})
    full = counted_bytes(target.pid)
    target.qmp("migrate-incoming", uri=f"unix:{tmp_path}/migration")
    source.qmp("migrate", uri=f"unix:{tmp_path}/migration")
    eventually(lambda: counted_bytes(target.pid) < full - SIZE * MIB // 2)
    source.qmp("migrate-start-postcopy")
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 34})
    eventually(lambda: target.qmp("query-migrate")["status"], "completed")
    assert target.drivers("readq", last) == 0x1122334455667788
    assert source.qmp("query-migrate")["ram"]["postcopy-bytes"] > 0


@pytest.mark.parametrize("kind", ["shared", "file", "memfd"])
def test_an_unplugged_dimm_gives_back_its_pages_and_its_reservation(boot, kind):
    dimm = memory(kind, SIZE)[3].replace("id=m", "id=d")
    args = [*memory(kind, SIZE), "-m", f"{SIZE},slots=1,maxmem=1G", "-object", dimm]
    guest = boot([*args, "-device", "pc-dimm,id=dimm,memdev=d"])
    free, reserved, resident = counts(guest)
    assert resident == 2 * SIZE * MIB
    guest.qmp("device_del", id="dimm")
    guest.drivers.eject_dimm(0)
    eventually(lambda: guest.qmp("query-memory-devices"), [])
    guest.qmp("object-del", id="d")
    eventually(lambda: counts(guest), (free + SIZE * MIB // PAGE, reserved, SIZE * MIB))


@pytest.mark.parametrize("successor", [[], None], ids=["wrapped", "plain"])
def test_a_guest_that_fills_the_pool_can_be_killed_and_started_again(boot, successor):
    """Plain QEMU's pages are free once it has been waited for."""
    args = [*memory("file", SIZE), *BALLOON]
    with reserve_the_rest(but=SIZE * MIB // PAGE):
        for _ in range(5):
            boot(args).stop()
            boot(args, successor).stop()
