"""Starts on memory that the service has filled beforehand."""
import fcntl
import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    LAUNCHER,
    MIB,
    NODE_POOL,
    eventually,
    mapped_pages,
    memory,
    open_files,
    pages_in_use,
    pool,
    proc,
)
from initramfs import QEMU
from remedies import launchers
from served import ask, huge_inodes

pytestmark = pytest.mark.main_job


def warm_mib(tmp_path):
    return json.loads((tmp_path / "report").read_text())["warm_bytes"] // MIB


@pytest.mark.parametrize(
    "kind, advice",
    [
        ("file", "add share=on to it"),
        ("memfd", "make it a memory-backend-file with mem-path=/dev/hugepages,share=on"),
        ("ram", "make it a memory-backend-file with mem-path=/dev/hugepages,share=on"),
    ],
)
def test_other_memory_is_refused_with_what_to_change(serve, kind, advice):
    service = serve()
    result = service.run("warm", QEMU, *memory(kind))
    assert result.returncode == 125 and launchers("never_warm", result.stderr) == (advice,)
    service.expect()


def test_the_advice_for_mem_path_makes_a_warm_start(serve, start, tmp_path):
    service = serve()
    [advice] = launchers("never_warm", service.run("warm", QEMU, *memory("mem-path")).stderr)
    args = ["-S", "-m", "64", *advice.removeprefix("drop -mem-path, and add ").split()]
    service.warm(*args)
    start(args, [*service.options, "--report", tmp_path / "report"])
    assert warm_mib(tmp_path) == 64


def test_the_staged_file_itself_goes_to_the_guest(serve, start):
    service = serve()
    service.warm(*memory())
    staged, in_use = service.files(), pages_in_use()
    service.expect(("", "ready", 32))
    guest = start(["-S", *memory()], service.options)
    assert huge_inodes(guest.pid) == staged and pages_in_use() == in_use
    assert mapped_pages(guest.pid) == 32
    assert service.files() == set() and "hugepage" not in proc(service.process.pid, "maps")


@pytest.mark.parametrize("mib", [32, 128], ids=["trimmed", "topped-up"])
def test_stock_of_the_wrong_size_is_not_wasted(serve, start, tmp_path, mib):
    service, before = serve(), pages_in_use()
    service.warm("--size", "64M", "--node", "0", "--page-size", "2M")
    staged = service.files()
    guest = start(["-S", *memory(mib=mib)], [*service.options, "--report", tmp_path / "report"])
    assert huge_inodes(guest.pid) == staged and warm_mib(tmp_path) == min(mib, 64)
    assert pages_in_use() - before == mapped_pages(guest.pid) == mib // 2


def test_a_start_during_staging_takes_over_what_is_done(serve, start, tmp_path):
    mib = 2 * pool("free")
    service = serve("[guest.g]\nkeep-warm = true\n")
    args = ["-S", "-name", "g", *memory(mib=mib)]
    guest = start(args, service.options)
    guest.stop()
    eventually(lambda: service.pages() != [])
    with service.connect() as lease:  # which halts the staging until the start has come
        ask(lease, request="stock", hold=True)
        staged, [done] = service.files(), service.pages()
        guest = start(args, [*service.options, "--report", tmp_path / "report"])
    assert huge_inodes(guest.pid) == staged and 2 * done == warm_mib(tmp_path) < mib
    assert mapped_pages(guest.pid) == mib // 2


@pytest.mark.parametrize(
    "options, more",
    [(["--no-handover"], "prealloc=on"), ([], "prealloc=off"), ([], "share=off")],
    ids=["delegated", "left", "in-place"],
)
def test_stock_yields_just_what_another_launch_needs(serve, start, options, more):
    service, free = serve(), pool("free")
    service.warm("--size", f"{2 * (free - 10)}M")
    start(["-S", *memory(more=more)], [*service.options, *options])
    service.expect(("", "partial", free - 32))


@pytest.mark.parametrize("kind", ["memfd", "file", "mem-path"])
@pytest.mark.parametrize("why", ["unreadable", "turned-off"])
def test_stock_yields_to_a_qemu_that_is_started_unchanged(serve, start, why, kind):
    service, free = serve("[guest.off]\nenabled = false\n"), pool("free")
    service.warm("--size", f"{2 * (free - 10)}M")
    name, between = ("on", ["env"]) if why == "unreadable" else ("off", [])
    guest = start(["-S", "-name", name, *memory(kind)], [*service.options, *between])
    assert "starting QEMU unchanged" in guest.stderr() and mapped_pages(guest.pid) == 32
    service.expect(("", "partial", free - 32))


def test_only_hugepages_of_unknown_size_make_all_stock_yield(serve, tmp_path):
    service = serve()
    service.warm("--size", f"{2 * pool('free')}M")
    [before] = service.stock()
    for line in (memory("ram"), memory("file", path=tmp_path), memory(mib=1 << 20)):
        assert "unchanged" in service.run("run", "true", QEMU, *line).stderr
    service.expect(before)
    assert pool("free") == 0
    service.run("run", "true", "-c", " ".join([QEMU, *memory()]), "-unknown")
    service.expect()


@pytest.mark.parametrize("mistake", ["pinn = 1", "pin = numa"], ids=["key", "syntax"])
def test_stock_yields_under_a_configuration_with_a_mistake(serve, start, tmp_path, mistake):
    service = serve()
    service.warm("--size", f"{2 * pool('free')}M")
    (tmp_path / "config").write_text(f'{mistake}\nsocket = "{service.socket}"\n')
    guest = start(
        ["-S", *memory()], env={**os.environ, "QEMU_PREALLOC_CONFIG": tmp_path / "config"}
    )
    assert "starting QEMU unchanged" in guest.stderr() and mapped_pages(guest.pid) == 32


@pytest.mark.parametrize(
    "line, pages",
    [(memory("mem-path", mib=65), 33), (memory(more="reserve=off"), 32)],
    ids=["odd-size", "unreserved"],
)
def test_stock_yields_to_ram_that_is_left_as_it_is(serve, spawn, line, pages):
    service, free = serve(), pool("free")
    plain = spawn(["-S", *line], None)
    starts_plain = plain.has_started()  # QEMU 7.2 rounds an odd size up, and QEMU 10 refuses it
    plain.stop()
    service.warm("--size", f"{2 * free}M")
    assert spawn(["-S", *line], service.options).has_started() == starts_plain
    service.expect(("", "partial", free - pages))


@pytest.mark.parametrize("prealloc", ["on", "off"])
@pytest.mark.parametrize("name", ["on", "off"])
def test_room_that_is_made_for_one_qemu_goes_to_no_other_and_to_no_staging(
    serve, start, spawn, name, prealloc
):
    service = serve("[guest.off]\nenabled = false\n[guest.kept]\nkeep-warm = true\n")
    free = pool("free")
    start(["-S", "-name", "kept", *memory(mib=2 * free)], service.options).stop()
    service.await_stock(("kept", "ready", free))
    line = ["-S", "-name", name, *memory(more=f"prealloc={prealloc}")]
    guests = [spawn(line, service.options) for _ in range(4)]
    for _ in range(4):  # each end of a guest has the kept stock try again
        service.run("run", "true", *memory(mib=2))
    assert [guest.stderr() for guest in guests if not guest.has_started()] == []


def test_a_mistyped_start_does_not_end_keeping_warm(serve, start):
    service = serve("keep-warm = true\n")
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    assert service.run("run", QEMU, "-name", "g", *memory(), "-smp", "oops").returncode == 1
    service.await_stock(("g", "ready", 32))


def interrupt_warm(service, *args):
    """Kills a `warm` whose request has arrived, and then lets the staging go on."""
    lock = os.open(NODE_POOL, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with subprocess.Popen([LAUNCHER, "warm", *service.options, QEMU, *args]) as warm:
        eventually(lambda: "staging" in [state for _, state, _ in service.stock()])
        warm.terminate()
    os.close(lock)


def test_an_interrupted_warm_leaves_no_pages_but_loses_no_earlier_stock(serve):
    service = serve()
    interrupt_warm(service, *memory())
    eventually(lambda: (service.stock(), service.files()), ([], set()))
    service.warm("-name", "g", *memory())
    interrupt_warm(service, "-name", "g", *memory(mib=128))
    service.await_stock(("g", "ready", 64))


def test_stock_that_has_yielded_counts_against_the_cap_as_what_is_left(serve, start):
    free = pool("free")
    service = serve(f'[service]\nmax-stock = "{2 * free}M"\n')
    service.warm("--size", f"{2 * free}M")
    start(["-S", *memory()], [*service.options, "--no-handover"]).stop()
    eventually(lambda: pool("free"), 32)
    service.warm(*memory())
    service.expect(("", "partial", free - 32), ("", "ready", 32))


@pytest.mark.parametrize("drained, stock", [(["a"], [("b", "ready", 32)]), ([], [])])
def test_a_kept_guest_over_the_cap_waits_for_room_until_all_is_drained(
    serve, start, drained, stock
):
    service = serve('keep-warm = true\n[service]\nmax-stock = "100M"\n')
    first, second = (start(["-S", "-name", name, *memory()], service.options) for name in "ab")
    first.stop()
    service.await_stock(("a", "ready", 32))
    second.stop()
    service.await_log("cannot keep 'b' warm")
    service.run("drain", *drained)
    # Guests are staged in order of name, so once this one is ready, "b" has had its turn.
    start(["-S", "-name", "c", *memory(mib=2)], service.options).stop()
    service.await_stock(*stock, ("c", "ready", 1))


def test_a_small_guest_spares_anothers_named_stock(serve, start):
    service = serve()
    service.warm("-name", "big", *memory(mib=256))
    staged = service.files()
    start(["-S", "-name", "small", *memory()], service.options)
    assert service.files() == staged
    service.expect(("big", "ready", 128))


def test_a_named_drain_makes_the_service_forget_a_kept_guest(serve, start):
    service = serve("[guest.g]\nkeep-warm = true\n")
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    service.warm("-name", "g", *memory())
    assert "kept warm" in service.run("status").stdout
    service.run("drain", "g")
    eventually(service.layouts, {})


def test_drain_and_the_cap(serve):
    service, before = serve('[service]\nmax-stock = "100 MiB"\n'), pages_in_use()
    for name in "aab":  # the second replaces the first
        service.warm("-name", name, *memory(mib=48))
    over = service.run("warm", "--size", "8M")
    assert over.returncode == 125 and "the cap is 100 MiB" in over.stderr
    service.run("drain", "a")
    assert (service.stock(), pages_in_use() - before) == ([("b", "ready", 24)], 24)
    assert "stock for b" in service.run("status").stdout
    service.run("drain")
    assert pages_in_use() == before


@pytest.mark.parametrize(
    "args, cause",
    [
        (["--size", "1T"], "pages of 2 MiB on node 0"),
        (["--size", "3M"], "3 MiB is not a multiple of the page size, 2 MiB"),
        (["--size", "0M"], "is nothing"),
        (["--size", "2M", "--node", "99"], "no node 99"),
        ([QEMU, "-m", "64"], "cannot start warm"),
        (["--node", "0"], "give either"),
        (["--socket", "/no/such/socket", "--size", "2M"], "no service listens"),
    ],
)
def test_what_cannot_be_staged_is_refused_with_its_cause(serve, args, cause):
    result = serve().run("warm", *args)
    assert result.returncode == 125 and cause in result.stderr


def test_staged_pages_may_be_grown_and_go_back_after_their_guest(serve, start):
    service, total = serve(), pool("nr")
    args = memory(mib=2 * (pool("free") + 8))
    assert service.run("warm", "--grow-pool", QEMU, *args).returncode == 0
    guest = start(["-S", *args], service.options)
    service.stop("kill")
    assert (pool("nr"), pool("surplus")) == (total + 8, 0)
    guest.stop()
    eventually(lambda: pool("nr"), total)


def test_a_guest_is_kept_warm_after_it_stops_and_after_a_restart(serve, start, tmp_path):
    service = serve('[guest."db-*"]\nkeep-warm = true\n')
    args, options = ["-S", "-daemonize", "-name", "db-1", *memory()], [
        *service.options,
        "--report",
        tmp_path / "report",
    ]
    ready = ("db-1", "ready", 32)
    for expected in (0, 64, 64):
        staged = service.files()
        guest = start(args, options)
        assert (warm_mib(tmp_path), huge_inodes(guest.pid) == staged) == (expected, expected > 0)
        service.expect()
        guest.stop()
        service.await_stock(ready)

    other = start(["-S", *memory()], options)  # there are free pages, so the stock is spared
    service.expect(ready)
    other.stop()
    greedy = start(["-S", *memory(mib=2 * (pool("free") + 8))], options)
    service.expect(("db-1", "waiting", 24))
    greedy.stop()
    service.await_stock(ready)

    guest = start(args, options)
    service.stop()
    service.start()
    eventually(lambda: "pidfd" in "".join(open_files(service.process.pid).values()))
    service.expect()
    guest.stop()
    service.await_stock(ready)


def test_the_next_guest_reads_only_zeros(serve, start, tmp_path):
    service = serve("[guest.g]\nkeep-warm = true\n")
    (tmp_path / "secret").write_bytes(b"\xa5" * (30 * MIB))

    def read_ram(guest):
        guest.qmp("pmemsave", val=MIB, size=63 * MIB, filename=str(tmp_path / "dump"))
        return (tmp_path / "dump").read_bytes()

    args = ["-S", "-name", "g", *memory()]
    first = start(
        [*args, "-device", f"loader,file={tmp_path}/secret,addr={MIB},force-raw=on"],
        service.options,
    )
    assert read_ram(first).count(0xA5) == 30 * MIB
    first.stop()
    service.await_stock(("g", "ready", 32))
    assert read_ram(start(args, service.options)) == bytes(63 * MIB)


def test_an_idle_service_takes_no_cpu_and_little_memory(serve):
    service = serve("keep-warm = true\n")
    service.warm("--size", "1G")
    subprocess.run([LAUNCHER, *service.options, "true", *memory()], check=True)

    def switches():
        return [
            line
            for task in Path(f"/proc/{service.process.pid}/task").iterdir()
            for line in proc(service.process.pid, f"task/{task.name}/status").splitlines()
            if "ctxt" in line
        ]

    def sleeps_for_a_second():
        before = switches()
        time.sleep(1)
        return switches() == before

    eventually(sleeps_for_a_second)
    assert int(proc(service.process.pid, "status").split("RssAnon:")[1].split()[0]) < 8 * 1024
