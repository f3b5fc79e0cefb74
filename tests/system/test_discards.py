"""When QEMU discards private hugepages, no neighbour may take them from under the guest."""
import itertools
import time

import pytest
from harness import (
    MIB,
    PAGE,
    eventually,
    helpers,
    memory,
    pages_in_use,
    pool,
    proc,
    reserve_the_rest,
    run_as,
    unreserved_pages,
)
from qtest import SLOT, Qtest
from served import huge_inodes
from surroundings import Place, denying, pid_namespace, rlimit, unprivileged, without_sys_admin

SIZE = 512
HOLE = (64 * MIB, 32 * MIB)
HOLE_PAGES = HOLE[1] // PAGE
BALLOON = ["-device", f"virtio-balloon-pci,addr={SLOT}"]
REPORTING = ["-device", f"virtio-balloon-pci,addr={SLOT},free-page-reporting=on"]


@pytest.fixture
def boot(confine, public):
    """Starts a guest that halts, and returns it with its `drivers`."""
    (public / "halt").write_bytes(b"\xf4" * 65536)
    serial = itertools.count()

    def make(place, args, options=()):
        drivers = Qtest(public / f"qtest{next(serial)}")
        args = ["-M", "pc", "-bios", public / "halt", *drivers.arguments, *args]
        guest = confine(place, args, options)
        assert guest.has_started(), guest.stderr()
        drivers.accept()
        guest.drivers = drivers
        return guest

    return make


@pytest.fixture
def place(request, public):
    places = {"root": Place, "no-sys-admin": without_sys_admin}
    return places.get(request.param, lambda: unprivileged(public))()


def places(*names):
    names = names or ("root", "no-sys-admin", "unprivileged")
    return pytest.mark.parametrize("place", names, indirect=True)


def is_handed_over(guest):
    return "mem-path=/proc/self/fd/" in proc(guest.pid, "cmdline")


def discard(how):
    """Has the guest give up the hole's pages, and checks that the host got them."""
    before = pages_in_use()
    how(*HOLE)
    assert pages_in_use() == before - HOLE_PAGES


def let_a_guard_catch_up(unreserved):
    """A guard learns of a hole only after it is made. Without one, there is no gap to wait out."""
    deadline = time.monotonic() + 10
    while unreserved_pages() > unreserved and helpers("prealloc-guard"):
        assert time.monotonic() < deadline, "the guard has not reserved the pages again"
        time.sleep(0.01)


def survives_a_neighbour(guest, mib=SIZE):
    with reserve_the_rest():
        try:
            for address in range(4 * MIB, mib * MIB, PAGE):
                guest.drivers("writeb", address, 1)
        except (EOFError, ConnectionError):
            return False
    return True


@places("root", "unprivileged")
@pytest.mark.parametrize("kind", ["file", "mem-path"])
def test_free_page_reporting(boot, place, kind):
    fates = []
    for options in (None, []):
        guest = boot(place, [*memory(kind, SIZE), *REPORTING], options)
        discard(guest.drivers.report_free_pages)
        fates.append(survives_a_neighbour(guest))
        guest.stop()
    plain, wrapped = fates
    assert wrapped >= plain  # on old kernels a private mapping loses its reservation too


def test_free_page_reporting_is_left_to_qemu(boot):
    guest = boot(Place(), [*memory("file", SIZE), *REPORTING])
    assert not is_handed_over(guest) and "warning" not in guest.stderr()
    assert [(b["share"], b["prealloc"]) for b in guest.qmp("query-memdev")] == [(False, True)]


PRIVATE = {
    "file": (memory("file", SIZE), []),
    "mem-path": (memory("mem-path", SIZE), []),
    "memfd": (memory("memfd", SIZE, "prealloc=on,share=off"), []),
    "moved": (["-m", SIZE], ["--hugepages", "2M"]),
}


@places()
@pytest.mark.parametrize("kind", PRIVATE)
def test_an_inflated_balloon(boot, place, kind):
    ram, options = PRIVATE[kind]
    guest = boot(place, [*ram, *BALLOON], options)
    assert is_handed_over(guest) and "warning" not in guest.stderr()
    unreserved = unreserved_pages()
    for _ in range(2):
        discard(guest.drivers.inflate_balloon)
        let_a_guard_catch_up(unreserved)
        assert survives_a_neighbour(guest)


def survives_its_balloon(guest):
    unreserved = unreserved_pages()
    discard(guest.drivers.inflate_balloon)
    let_a_guard_catch_up(unreserved)
    return survives_a_neighbour(guest, 128)


@pytest.mark.parametrize(
    "device",
    [
        f"virtio-balloon,addr={SLOT}",
        f"addr={SLOT},driver=virtio-balloon-pci-transitional",
        f'{{"driver": "virtio-balloon-pci", "addr": "{SLOT}"}}',
        f'[device "b"]\ndriver = "virtio-balloon-pci"\naddr = "{SLOT}"\n',
    ],
    ids=["alias", "transitional", "json", "readconfig"],
)
def test_a_balloon_however_it_is_written(boot, public, device):
    (public / "config").write_text(device)
    args = ["-readconfig", public / "config"] if device.startswith("[") else ["-device", device]
    assert survives_its_balloon(boot(without_sys_admin(), [*memory("file", 128), *args]))


@pytest.mark.parametrize(
    "surround",
    [
        lambda _: denying("EPERM", "fsopen", "fork"),
        lambda _: denying("EPERM", "fsopen", "inotify_init1"),
        lambda _: denying("EPERM", "fsopen", "inotify_add_watch"),
        lambda _: denying("EPERM", "fsmount"),
        lambda _: Place([*pid_namespace(False).prefix, *without_sys_admin().prefix]),
        lambda public: rlimit("NPROC", 8, unprivileged(public)),
        lambda public: rlimit("NOFILE", 32, unprivileged(public)),
    ],
    ids=["fork", "inotify", "watch", "fsmount", "pid-namespace", "nproc", "nofile"],
)
def test_a_balloon_where_a_mount_or_a_guard_is_hard_to_get(boot, public, surround):
    fates = []
    for options in (None, []):
        guest = boot(surround(public), [*memory("file", 128), *BALLOON], options)
        fates.append(survives_its_balloon(guest))
        guest.stop()
    plain, wrapped = fates
    assert wrapped >= plain


@places("root", "no-sys-admin")
def test_a_balloon_after_qemu_has_changed_its_user(boot, place):
    guest = boot(place, [*memory("file", 128), *BALLOON, *run_as("nobody")])
    assert is_handed_over(guest) and survives_its_balloon(guest)


def test_with_sys_admin_there_is_no_gap(boot):
    guest = boot(Place(), [*memory("file", SIZE), *BALLOON])
    assert is_handed_over(guest) and helpers("prealloc-guard") == []
    with reserve_the_rest():
        discard(guest.drivers.inflate_balloon)
        assert survives_a_neighbour(guest)


@places("root", "no-sys-admin")
def test_a_file_from_the_service(serve, boot, place):
    service, args = serve(), [*memory("file", SIZE), *BALLOON]
    service.warm(*args)
    staged = service.files()
    guest = boot(place, args, service.options)
    assert huge_inodes(guest.pid) == staged
    unreserved = unreserved_pages()
    discard(guest.drivers.inflate_balloon)
    let_a_guard_catch_up(unreserved)
    assert survives_a_neighbour(guest)


@places("root", "no-sys-admin")
def test_a_daemonized_guest(start, place, public, halting_bios):
    drivers = Qtest(public / "qtest")
    args = [*halting_bios, *drivers.arguments, *memory("file", SIZE), *BALLOON, "-daemonize"]
    guest = start(args, prefix=place.prefix)
    drivers.accept()
    guest.drivers, unreserved = drivers, unreserved_pages()
    assert guest.process.wait(60) == 0
    discard(drivers.inflate_balloon)
    let_a_guard_catch_up(unreserved)
    assert survives_a_neighbour(guest)


@places("root", "no-sys-admin")
def test_an_incoming_postcopy(boot, place, public):
    source = boot(Place(), memory("file", SIZE), None)
    target = boot(place, [*memory("file", SIZE), "-incoming", "defer"])
    assert is_handed_over(target)
    last = SIZE * MIB - 8
    source.drivers("writeq", last, 0x1122334455667788)
    for guest in (source, target):
        postcopy = {"capability": "postcopy-ram", "state": True}
        guest.qmp("migrate-set-capabilities", capabilities=[postcopy])
    in_use, unreserved = pages_in_use(), unreserved_pages()
    # The target discards all its RAM at the start. At this rate it stays nearly empty.
    source.qmp("migrate-set-parameters", **{"max-bandwidth": 50000})
    target.qmp("migrate-incoming", uri=f"unix:{public}/migration")
    source.qmp("migrate", uri=f"unix:{public}/migration")
    eventually(lambda: pages_in_use() < in_use - SIZE // 4)
    let_a_guard_catch_up(unreserved)
    with reserve_the_rest():
        source.qmp("migrate-start-postcopy")
        source.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 34})
        eventually(lambda: target.qmp("query-migrate")["status"] in ("completed", "failed"))
        assert target.drivers("readq", last) == 0x1122334455667788
    assert source.qmp("query-migrate")["ram"]["postcopy-bytes"] > 0
    assert survives_a_neighbour(target)


@places("root", "no-sys-admin")
@pytest.mark.parametrize(
    "device, how", [(BALLOON, Qtest.inflate_balloon), (REPORTING, Qtest.report_free_pages)]
)
def test_shared_ram_gives_its_pages_to_the_host_as_under_plain_qemu(boot, place, device, how):
    def counts_after_a_discard(options):
        guest = boot(place, [*memory("file", 128, "prealloc=on,share=on"), *device], options)
        assert is_handed_over(guest) == (options is not None)
        assert helpers("prealloc-guard") == []
        discard(lambda *hole: how(guest.drivers, *hole))
        counts = pool("free"), pool("resv")
        guest.stop()
        return counts

    assert counts_after_a_discard(None) == counts_after_a_discard([])


@places()
def test_an_unplugged_dimm_gives_back_its_pages_and_its_reservation(boot, place):
    dimm = memory("file", 128)[3].replace("id=m", "id=d")
    args = [*memory("file", 128), "-m", "128,slots=1,maxmem=1G", *BALLOON, "-object", dimm]
    guest = boot(place, [*args, "-device", "pc-dimm,id=dimm,memdev=d"])
    assert proc(guest.pid, "cmdline").count("mem-path=/proc/self/fd/") == 2
    free, unreserved = pool("free"), unreserved_pages()
    [address] = [device["data"]["addr"] for device in guest.qmp("query-memory-devices")]
    discard(lambda _, length: guest.drivers.inflate_balloon(address, length))
    let_a_guard_catch_up(unreserved)
    assert unreserved_pages() == unreserved
    guest.qmp("device_del", id="dimm")
    guest.drivers.eject_dimm(0)
    eventually(lambda: guest.qmp("query-memory-devices"), [])
    guest.qmp("object-del", id="d")
    eventually(lambda: (pool("free"), unreserved_pages()), (free + 64, unreserved + 64), seconds=5)
    time.sleep(0.2)  # a guard must not take them again
    assert unreserved_pages() == unreserved + 64
    discard(guest.drivers.inflate_balloon)
    let_a_guard_catch_up(unreserved + 64)
    assert survives_a_neighbour(guest, 128)


@places("root", "no-sys-admin")
@pytest.mark.parametrize("successor", [[], None], ids=["wrapped", "plain"])
def test_a_guest_that_fills_the_pool_can_be_killed_and_started_again(boot, place, successor):
    """Plain QEMU's pages are free once it has been waited for. So must a guarded guest's be."""
    args = [*memory("file", 128), *BALLOON]
    with reserve_the_rest(but=64):
        for _ in range(10):
            guest = boot(place, args)
            assert is_handed_over(guest)
            guest.drivers.inflate_balloon(*HOLE)
            guest.stop()
            if successor is None:
                boot(place, args, None).stop()
