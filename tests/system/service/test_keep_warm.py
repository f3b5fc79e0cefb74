"""Keeping guests warm, with a real libvirt that may be down, stuck or late."""
import contextlib
import os
import shutil
import signal
import subprocess
import time

import pytest
from gate import Gate
from harness import HUGE, LAUNCHER, eventually, fake_qemu, mapped_pages, memory, pool, proc
from initramfs import QEMU
from own_libvirt import OwnLibvirt
from remedies import launchers
from served import GROUP, as_user, ask, file_of, send, slowed

PLAIN = shutil.which(QEMU)


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    link = tmp_path_factory.mktemp("wrapper") / QEMU
    link.symlink_to(LAUNCHER)
    return str(link)


@pytest.fixture(scope="module")
def libvirt():
    daemon = OwnLibvirt()
    yield daemon
    daemon.close()


@pytest.fixture
def serve(serve, libvirt, tmp_path):
    """libvirt is down for the service until `define`."""
    gate = Gate(tmp_path / "gate", libvirt.socket)

    def make(config=""):
        service = serve(config, LIBVIRT_DEFAULT_URI=gate.uri)
        service.gate, service.libvirt = gate, libvirt
        return service

    yield make
    gate.close()


def define(service, gate="open", **domains):
    service.libvirt.define(**domains)
    service.gate.state = gate


def restart_with(service, **domains):
    service.stop()
    define(service, **domains)
    service.start()


def stick(service):
    """Once the service has found libvirt down, has its next question wait."""
    service.await_log("no domain is kept warm")
    define(service, gate="shut")


def test_nothing_is_staged_for_a_domain_that_is_not_wrapped(serve, start, wrapper):
    service, mib = serve("keep-warm = true\n"), 2 * pool("free") - 2
    restart_with(service, plain=(PLAIN, mib), wrapped=(wrapper, 2))
    service.await_stock(("wrapped", "ready", 1))
    assert mapped_pages(start(["-S", "-name", "plain", *memory(mib=mib)], None).pid) == mib // 2


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_a_domain_that_is_no_longer_wrapped_loses_its_stock(serve, start, when):
    service = serve("keep-warm = true\n")
    guest = start(["-S", "-name", "g", *memory()], service.options)
    if when == "running":
        define(service, g=(PLAIN, 64))
    guest.stop()
    if when == "stopped":
        service.await_stock(("g", "ready", 32))
        define(service, g=(PLAIN, 64))
        service.reload("keep-warm = true\n")
    service.await_log("'g' is not kept warm")
    service.await_stock()


def test_a_large_guest_that_ran_before_the_service_is_warm_after_its_first_stop(
    serve, start, wrapper
):
    service, pages = serve("keep-warm = true\n"), pool("free") - 8
    guest = start(["-S", "-name", "large", *memory(mib=2 * pages)], ["--socket", "none"])
    restart_with(service, large=(wrapper, 2 * pages), small=(wrapper, 2))
    service.await_stock(("small", "ready", 1))
    guest.stop()
    service.await_stock(("large", "ready", pages), ("small", "ready", 1))


def test_a_domain_that_does_not_fit_at_first_is_staged_once_there_is_room(serve, start, wrapper):
    service, pages = serve("[guest.g]\nkeep-warm = true\n"), pool("free")
    other = start(["-S", *memory()], service.options)
    define(service, g=(wrapper, 2 * pages))
    service.reload("[guest.g]\nkeep-warm = true\n")
    service.await_stock(("g", "waiting", 0))
    other.stop()
    service.await_stock(("g", "ready", pages))


def test_the_end_of_any_guest_that_ran_before_the_service_makes_room(serve, start, wrapper):
    service, pages = serve("[guest.g]\nkeep-warm = true\n"), pool("free")
    other = start(["-S", "-name", "other", *memory()], None)
    restart_with(service, g=(wrapper, 2 * pages))
    service.await_stock(("g", "waiting", 0))
    other.stop()
    service.await_stock(("g", "ready", pages))


def test_no_stock_is_held_for_a_kept_guest_that_cannot_start_warm(serve, start):
    service = serve("keep-warm = true\n")
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    guest = start(["-S", "-name", "g", *memory("file")], service.options)
    assert launchers("never_warm", guest.stderr()) == ("add share=on to it",)
    assert mapped_pages(guest.pid) == 32
    guest.stop()
    # Guests are staged in order of name, so once this one is ready, "g" has had its turn.
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    service.await_stock(("z", "ready", 1))


def test_a_domain_that_was_undefined_while_the_service_was_down_is_forgotten(serve, wrapper):
    service = serve("keep-warm = true\n")
    restart_with(service, g=(wrapper, 64), z=(wrapper, 2))
    service.await_stock(("g", "ready", 32), ("z", "ready", 1))
    restart_with(service, z=(wrapper, 2))
    service.await_log("'g' is not kept warm: libvirt has no such domain")
    service.await_stock(("z", "ready", 1))
    eventually(lambda: list(service.layouts()), ["z"])


@pytest.mark.parametrize("gate", ["open", "down"])
def test_a_member_of_guest_group_cannot_make_up_a_guest(serve, start, gate):
    service = serve(f"keep-warm = true\n[service]\nguest-group = {GROUP}\n")
    define(service, gate)
    start(["-S", "-name", "made-up", *memory()], service.options, as_user(GROUP)).stop()
    service.await_log("'made-up'")
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    service.await_stock(("z", "ready", 1))
    service.stop()
    assert list(service.layouts()) == ["z"]


def test_a_copy_of_the_launcher_counts_as_wrapping(serve, tmp_path):
    service = serve("keep-warm = true\n")
    restart_with(service, g=(str(shutil.copy(LAUNCHER, tmp_path / QEMU)), 64))
    service.await_stock(("g", "ready", 32))


@pytest.mark.parametrize("when", ["asked", "staged"])
def test_libvirts_late_answer_does_not_undo_a_drain(serve, start, when):
    service = serve("keep-warm = true\n")
    stick(service)
    start(["-S", "-name", "g", *memory()], service.options).stop()
    eventually(lambda: service.gate.arrivals, 1)
    if when == "staged":
        service.await_stock(("g", "ready", 32))
    service.run("drain")
    service.gate.state = "open"
    # libvirt is asked about one guest at a time, so the answer about the first has been acted on.
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    service.await_stock(("z", "ready", 1))


@pytest.mark.parametrize("drained", [[], ["g"]])
def test_libvirts_late_list_does_not_undo_a_drain(serve, start, wrapper, drained):
    service = serve("keep-warm = true\n")
    restart_with(service, gate="shut", g=(wrapper, 64))
    eventually(lambda: service.gate.arrivals, 1)
    service.run("drain", *drained)
    service.gate.state = "open"
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    eventually(lambda: ("z", "ready", 1) in service.stock())
    service.expect(("z", "ready", 1))


def test_a_drain_before_libvirts_list_lasts_only_until_the_guest_stops(serve, start, wrapper):
    service = serve("keep-warm = true\n")
    guest = start(["-S", "-name", "g", *memory()], ["--socket", "none"])
    restart_with(service, gate="shut", g=(wrapper, 64))
    eventually(lambda: service.gate.arrivals, 1)
    service.run("drain")
    service.gate.state = "open"
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    service.await_stock(("z", "ready", 1))
    guest.stop()
    service.await_stock(("g", "ready", 32), ("z", "ready", 1))


def test_a_guest_that_is_drained_while_its_layout_is_planned_stays_forgotten(
    serve, tmp_path, wrapper
):
    service, trace = serve("keep-warm = true\n"), tmp_path / "trace"
    service.prefix = slowed("statfs", HUGE, trace)
    restart_with(service, g=(wrapper, 64), z=(wrapper, 2))
    eventually(lambda: "statfs" in trace.read_text())
    service.run("drain", "g")
    # The plan for z began after the one for g, and is held up as long.
    service.await_stock(("z", "ready", 1))
    service.stop()
    assert list(service.layouts()) == ["z"]


@pytest.mark.parametrize("is_reloading", [False, True])
def test_libvirts_late_answer_corrects_what_was_staged(serve, start, wrapper, is_reloading):
    service = serve(f"keep-warm = true\n[service]\nguest-group = {GROUP}\n")
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    define(service, gate="shut", g=(wrapper, 8))
    if is_reloading:
        service.reload(service.config.read_text())
    start(["-S", "-name", "g", *memory(mib=8)], service.options, as_user(GROUP)).stop()
    service.await_stock(("g", "ready", 32))
    service.gate.state = "open"
    service.await_stock(("g", "ready", 4))


def test_a_question_that_libvirt_failed_is_asked_again(serve, start, wrapper):
    service = serve(f"keep-warm = true\n[service]\nguest-group = {GROUP}\n")
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    start(["-S", "-name", "g", *memory(mib=8)], service.options, as_user(GROUP)).stop()
    service.await_stock(("g", "ready", 32))
    define(service, g=(wrapper, 8))
    service.reload(service.config.read_text())
    service.await_stock(("g", "ready", 4))


def test_libvirts_first_answer_leaves_what_an_operator_staged(serve, wrapper):
    service = serve()
    service.warm("-name", "g", *memory())
    define(service, g=(wrapper, 8), z=(wrapper, 2))
    service.reload("keep-warm = true\n")
    eventually(lambda: ("z", "ready", 1) in service.stock())
    eventually(service.layouts_file.exists)
    eventually(lambda: "g" in service.layouts())
    service.expect(("g", "ready", 32), ("z", "ready", 1))


def test_libvirt_is_asked_once_about_each_of_many_guests_that_stop(serve, start):
    service, names = serve("keep-warm = true\n"), list("abcd")
    guests = [start(["-S", "-name", name, *memory(mib=2)], service.options) for name in names]
    stick(service)
    for guest in guests:
        guest.stop()
    service.await_stock(*((name, "ready", 1) for name in names))
    service.gate.state = "open"
    start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
    eventually(lambda: ("z", "ready", 1) in service.stock())
    assert service.gate.arrivals == len(names) + 1


def test_a_libvirt_that_hangs_keeps_no_known_guest_cold(serve, start):
    service = serve("keep-warm = true\n")
    stick(service)
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    service.stop()


def test_staging_never_runs_at_low_priority(serve, start):
    """A worker that is preempted in a fault holds a mutex that running guests' faults need."""
    service, pages = serve("keep-warm = true\n"), pool("free")
    guest = start(["-S", "-name", "g", *memory(mib=2 * pages)], service.options)
    guest.stop()
    seen = {}

    def is_staged():
        for thread in map(int, os.listdir(f"/proc/{service.process.pid}/task")):
            with contextlib.suppress(ProcessLookupError):
                seen[thread] = os.sched_getscheduler(thread), os.getpriority(
                    os.PRIO_PROCESS, thread
                )
        return service.pages() == [pages]

    eventually(is_staged)
    assert len(seen) > 1 and set(seen.values()) == {(os.SCHED_OTHER, os.nice(0))}


def test_the_pool_is_not_grown_while_the_guests_own_pages_are_coming_free(serve, start, tmp_path):
    service = serve("keep-warm = true\ngrow-pool = true\n")
    total, pages = pool("nr"), pool("free") - 1
    # As in a slow exit, the lifeline closes well before the memory is free.
    slow = fake_qemu(
        tmp_path,
        """for n in 3 4 5 6 7 8 9 $(ls /proc/$$/fd | grep ..); do
            [ -p /proc/$$/fd/$n ] && closing="$closing $n>&-"
        done
        exec bash -c "exec $closing; echo closed; read" """,
    )
    line = [LAUNCHER, *service.options, slow, "-name", "g", *memory(mib=2 * pages)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guest:
        assert guest.stdout.readline() == b"closed\n"
        start(["-S", "-name", "z", *memory(mib=2)], service.options).stop()
        eventually(lambda: ("z", "ready", 1) in service.stock())
        assert pool("nr") == total
    service.await_stock(("g", "ready", pages), ("z", "ready", 1))
    assert pool("nr") == total


def test_a_kept_guest_that_needs_growth_gets_just_that(serve, start):
    service = serve("keep-warm = true\ngrow-pool = true\n")
    total, pages = pool("nr"), pool("free") + 4
    start(["-S", "-name", "g", *memory(mib=2 * pages)], service.options).stop()
    service.await_stock(("g", "ready", pages))
    assert pool("nr") == total + 4


def test_a_partial_drain_outlasts_another_guests_end(serve, start):
    service = serve("[guest.db]\nkeep-warm = true\n")
    free = pool("free")
    start(["-S", "-name", "db", *memory()], service.options).stop()
    eventually(service.stock, [("db", "ready", 32)])
    assert service.run("drain", "").returncode == 125
    assert service.run("drain", "--size", "16M", "db").returncode == 0
    start(["-S", *memory(mib=16)], service.options).stop()
    time.sleep(0.5)
    assert pool("free") == free - 24
    start(["-S", "-name", "db", *memory()], service.options).stop()
    eventually(service.stock, [("db", "ready", 32)])


def test_a_guest_whose_launcher_gave_up_on_the_service_is_kept_warm(serve):
    service = serve("keep-warm = true\n")
    with service.connect_from_child() as client:
        ask(client, request="stock", hold=True)
        service.process.send_signal(signal.SIGSTOP)
        send(client, request="supply", guest="g", files=[file_of(32)])
        client.close()
        service.process.send_signal(signal.SIGCONT)
        service.expect()
    service.await_stock(("g", "ready", 32))


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_the_services_end_does_not_wait_for_libvirt_and_leaves_no_child(serve, how):
    service = serve("keep-warm = true\n")
    restart_with(service, gate="shut")
    eventually(lambda: service.gate.arrivals, 1)
    tasks = os.listdir(f"/proc/{service.process.pid}/task")
    assert not any(proc(service.process.pid, f"task/{task}/children") for task in tasks)
    getattr(service.process, how)()
    status = service.process.wait(20)
    assert how == "kill" or (status == 0 and not os.path.exists(service.socket))
