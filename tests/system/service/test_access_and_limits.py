"""Leases, the pools' lock, guest-group, keep-free and partial drains."""
import contextlib
import fcntl
import mmap
import os
import signal
import subprocess
import threading

import pytest
from harness import (
    LAUNCHER,
    MAP_HUGETLB,
    NODE_POOL,
    PAGE,
    eventually,
    mapped_pages,
    memory,
    open_files,
    pool,
)
from served import GROUP, as_user, ask, file_of, huge_inodes, send

GUESTS = f"[service]\nguest-group = {GROUP}\n"


@contextlib.contextmanager
def pool_locked():
    lock = os.open(NODE_POOL, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def test_a_lease_halts_staging_and_counts_exactly_until_it_closes(serve):
    service, free = serve(), pool("free")
    with subprocess.Popen([LAUNCHER, "warm", *service.options, "--size", f"{2 * free}M"]) as warm:
        eventually(lambda: service.pages() != [])
        with service.connect() as lease:
            counts = []
            for _ in range(20):
                reply, _ = ask(lease, request="stock", hold=True)
                [[_, listed]] = reply["stock"][0]["pages"]
                counts.append((listed, service.pages(), pool("free")))
            assert counts == [(listed, [listed], free - listed)] * 20 and listed < free
    assert warm.returncode == 0
    service.expect(("", "ready", free))


def test_a_supply_ends_a_lease(serve):
    service = serve()
    service.warm(*memory())
    staged = service.files()
    with service.connect() as lease:
        ask(lease, request="stock", hold=True)
        _, [file] = ask(lease, request="supply", files=[file_of(32)])
        with file:
            assert {os.fstat(file.fileno()).st_ino} == staged
        assert lease.recv(1) == b""
        service.warm(*memory())


def test_a_lease_waits_for_the_pages_of_a_client_that_has_hung_up(serve):
    service, free = serve(), pool("free")
    with service.connect() as client:
        send(client, request="supply", files=[file_of(free)])
        eventually(lambda: pool("free") < free - 64)
    with service.connect() as lease:
        ask(lease, request="stock", hold=True)
        assert (pool("free"), pool("resv")) == (free, 0)


def test_an_order_whose_launcher_has_gone_costs_no_stock(serve):
    service, free = serve(), pool("free")
    service.warm("--size", f"{2 * free}M")
    with service.connect() as client:
        ask(client, request="stock", hold=True)
        service.process.send_signal(signal.SIGSTOP)
        send(client, request="supply", files=[file_of(32)])
    service.process.send_signal(signal.SIGCONT)
    with service.connect() as lease:
        ask(lease, request="stock", hold=True)
    service.expect(("", "ready", free))


def test_orders_from_one_process_leave_no_growing_pile_of_descriptors(serve):
    service = serve("keep-warm = true\n")

    def order():
        with service.connect() as client:
            for lifeline in ask(client, request="supply")[1]:
                lifeline.close()

    before = len(open_files(service.process.pid))
    for _ in range(100):
        order()
    eventually(lambda: len(open_files(service.process.pid)) < before + 10)


def test_staging_waits_for_the_pools_lock_but_not_for_ever(serve):
    service, enough = serve(), threading.Event()

    def touch_pages_now_and_then():
        while not enough.wait(0.1):
            with mmap.mmap(-1, PAGE, mmap.MAP_SHARED | MAP_HUGETLB) as page:
                page[0] = 1
                enough.wait(0.1)

    neighbour = threading.Thread(target=touch_pages_now_and_then)
    neighbour.start()
    with pool_locked():
        warm = subprocess.Popen([LAUNCHER, "warm", *service.options, "--size", "64M"])
        try:
            service.await_stock(("", "staging", 0))
            assert warm.wait(30) == 0
        finally:
            warm.kill()
            warm.wait()
            enough.set()
            neighbour.join()
    service.expect(("", "ready", 32))


def run_as_guest(service, command, *args):
    line = [*as_user(GROUP), LAUNCHER, command, *service.options, *args]
    return subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("more", ["", f"group = {GROUP + 2}\n"], ids=["alone", "beside-group"])
def test_a_member_of_guest_group_takes_memory_but_neither_warms_nor_drains(serve, start, more):
    service, total = serve(GUESTS + more), pool("nr")
    service.warm(*memory())
    staged = service.files()
    for command in (["warm", "--size", "2M"], ["drain"], ["drain", "--size", "2M"]):
        result = run_as_guest(service, *command)
        assert result.returncode == 125 and "guest-group may only" in result.stderr
    service.expect(("", "ready", 32))
    line = ["-S", *memory(mib=2 * (pool("free") + 36))]
    guest = start(line, [*service.options, "--grow-pool"], prefix=as_user(GROUP))
    assert huge_inodes(guest.pid) == staged and pool("nr") == total + 4


@pytest.mark.parametrize(
    "order",
    [
        {"files": [file_of(2)]},
        {"room": [[0, 0, 3]]},
        {"room": [[PAGE, 0, 1 << 20]]},
        {"room": [[PAGE, 0, 1 << 20]], "qemu_words": 3},
    ],
    ids=["beyond-files", "no-page-size", "room", "room-and-words"],
)
def test_a_member_of_guest_group_grows_no_pool_beyond_its_launch(serve, order):
    service, total = serve(GUESTS), pool("nr")
    with service.connect_from_child(as_user(GROUP)) as client:
        reply, _ = ask(client, request="supply", growth=[[PAGE, 0, 3]], **order)
    assert "only for its own launch" in reply["message"]
    assert pool("nr") == total


def test_nor_one_that_has_the_pages_free(serve):
    service, total, pages = serve(GUESTS), pool("nr"), [[PAGE, 0, 32]]
    with service.connect_from_child(as_user(GROUP), ["qemu-kvm", "-m", "64"]) as client:
        reply, lifelines = ask(client, request="supply", room=pages, growth=pages, qemu_words=3)
    assert (reply["reply"], lifelines, pool("nr")) == ("done", [], total)


def test_a_member_of_guest_group_grows_the_pool_for_a_fill_in_place(serve, start):
    service, total = serve(GUESTS), pool("nr")
    line = ["-S", *memory("file", 2 * (pool("free") + 4))]
    guest = start(line, [*service.options, "--grow-pool"], prefix=as_user(GROUP))
    assert pool("nr") == total + 4 and guest.warnings() == []


def test_stock_goes_back_when_the_pool_is_shrunk_under_it(serve):
    service, total, free = serve(), pool("nr"), pool("free")
    service.warm("--size", f"{2 * free}M")
    try:
        (NODE_POOL / "nr_hugepages").write_text(str(total - 10))
        service.await_stock(("", "partial", free - 10))
        assert (pool("nr"), pool("surplus")) == (total - 10, 0)
    finally:
        (NODE_POOL / "nr_hugepages").write_text(str(total))


def test_a_member_of_guest_group_is_kept_warm_but_changes_no_layout(serve, start):
    service = serve("[guest.g]\nkeep-warm = true\n" + GUESTS)
    for mib in (64, 8):
        guest = start(["-S", "-name", "g", *memory(mib=mib)], service.options, as_user(GROUP))
        guest.stop()
        service.await_stock(("g", "ready", 32))
    assert service.layouts()["g"][0]["size"] == 32 * PAGE


def test_a_reload_changes_who_may_connect(serve):
    service = serve()
    assert "Permission denied" in run_as_guest(service, "drain").stderr
    service.reload(f"[service]\ngroup = {GROUP}\n")
    assert run_as_guest(service, "drain").returncode == 0
    service.reload(GUESTS)
    assert "guest-group may only" in run_as_guest(service, "drain").stderr


def test_stock_leaves_keep_free_to_plain_qemu_but_a_launch_may_take_it(serve, start):
    service, free = serve('keep-warm = true\n[service]\nkeep-free = "64M"\n'), pool("free")
    over = service.run("warm", "--size", f"{2 * (free - 31)}M")
    assert over.returncode == 125 and "lacks 1 pages" in over.stderr and "keep-free" in over.stderr
    service.warm("--size", f"{2 * (free - 32)}M")
    start(["-S", *memory()], None).stop()
    eventually(lambda: pool("free"), 32)
    guest = start(["-S", "-name", "g", *memory(mib=2 * free)], service.options)
    assert mapped_pages(guest.pid) == free
    guest.stop()
    service.await_stock(("g", "waiting", 0))


def test_a_partial_drain_frees_what_was_asked_and_the_rest_is_still_used(serve, start):
    service, free = serve(), pool("free")
    for name in "ab":
        service.warm("-name", name, *memory())
    assert "gave back 10 MiB" in service.run("drain", "--size", "9M", "--node", "0", "b").stderr
    assert "gave back 0" in service.run("drain", "--page-size", "1G").stderr
    service.expect(("a", "ready", 32), ("b", "partial", 27))
    assert pool("free") == free - 59
    staged = service.files()
    assert huge_inodes(start(["-S", "-name", "b", *memory()], service.options).pid) < staged
    assert "64 MiB, which is all" in service.run("drain", "--size", "1T").stderr
    service.expect()


@pytest.mark.parametrize(
    "args, cause",
    [
        (["--size", "0"], "is nothing"),
        (["--size", ""], "--size"),
        (["--node", "99"], "no node '99'"),
        (["--node", ""], "--node"),
        (["--page-size", "3M"], "--page-size"),
        (["--page-size", "none"], "--page-size"),
    ],
)
def test_a_mistaken_partial_drain_drains_nothing(serve, args, cause):
    service = serve()
    service.warm("--size", "4M")
    result = service.run("drain", *args)
    assert result.returncode == 125 and cause in result.stderr
    service.expect(("", "ready", 2))
