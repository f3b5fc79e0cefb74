"""The service's start, reload, restart and end."""
import json
import os
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    LAUNCHER,
    eventually,
    helpers,
    mapped_pages,
    memory,
    open_files,
    pages_in_use,
    pool,
)
from initramfs import QEMU
from manager import Manager
from served import ask, file_of, huge_inodes


@pytest.fixture
def managed(serve):
    managers = []

    def make(config=""):
        managers.append(Manager(serve(config)))
        managers[-1].restart()
        eventually(lambda: managers[-1].is_ready)
        return managers[-1].service, managers[-1]

    yield make
    for manager in managers:
        manager.service.stop("kill")
        manager.close()


def test_the_service_is_no_guest(serve):
    service = serve()
    service.run("warm", "--grow-pool", QEMU, "-name", "g", *memory(mib=2 * pool("free") + 2))
    listed = service.run("status", "--json", "--sample", "0.01")
    ours = {service.process.pid, *helpers()}
    assert len(ours) == 2 and not ours & {
        each["pid"] for each in json.loads(listed.stdout)["guests"]
    }


def test_a_launcher_without_its_second_program_says_where_it_looked(tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(LAUNCHER, tmp_path / "bin")
    result = subprocess.run(
        [alone, "serve", "--socket", tmp_path / "socket"],
        capture_output=True,
        text=True,
        timeout=20,
        check=False,
    )
    assert result.returncode == 127
    assert f"{tmp_path}/libexec/qemu-prealloc/qemu-prealloc-service" in result.stderr


def test_a_reload_keeps_the_stock_and_a_broken_file_the_old_settings(serve, start):
    service = serve()
    service.warm(*memory())
    staged = service.files()
    service.reload('[service]\nmax-stock = "66M"\n')
    for broken in ("[service]\nmax-stok = 1\n", '[service]\ngroup = "no such group"\n', "["):
        service.reload(broken, "the old settings stay in force")
        service.config.write_text("")
        assert "the cap is 66 MiB" in service.run("warm", "--size", "4M").stderr
    assert huge_inodes(start(["-S", *memory()], service.options).pid) == staged


def test_a_reload_begins_and_ends_keeping_warm(serve, start):
    service, line = serve(), ["-S", "-name", "g", *memory()]
    service.reload("keep-warm = true\n")
    start(line, service.options).stop()
    service.await_stock(("g", "ready", 32))
    staged = service.files()
    service.reload("")
    assert huge_inodes(start(["-S", *memory()], service.options).pid) == staged


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_stock_of_every_kind_outlasts_a_restart(managed, start, how):
    (service, manager), total = managed("[guest.kept]\nkeep-warm = true\n"), pool("nr")
    start(["-S", "-name", "kept", *memory(mib=16)], service.options).stop()
    service.await_stock(("kept", "ready", 8))
    service.warm("-name", "cut", *memory(mib=16))
    service.run("drain", "--size", "4M", "cut")
    large = ["-name", "a\nb", *memory(mib=2 * (free := pool("free")) + 8)]
    service.run("warm", "--grow-pool", QEMU, *large)
    staged = service.files()
    for _ in range(2):
        manager.restart(how)
        service.expect(("kept", "ready", 8), ("cut", "partial", 6), ("a\nb", "ready", free + 4))
        assert service.files() == staged and "kept warm" in service.run("status").stdout
    guest = start(["-S", *large], service.options)
    assert huge_inodes(guest.pid) < staged
    service.run("drain")
    eventually(manager.inodes, set())
    assert pool("nr") == total + 4
    guest.stop()
    eventually(lambda: pool("nr"), total)


def test_a_file_leaves_the_store_before_a_client_gets_it(managed):
    service, manager = managed()
    service.warm(*memory())
    [staged] = service.files()
    eventually(lambda: staged in manager.inodes())
    with service.connect() as client, manager.turn:
        reply, files = ask(client, request="supply", files=[file_of(32)])
    assert (reply["reply"], files) == ("error", []) and "systemd" in reply["message"]
    eventually(pages_in_use, 0)


@pytest.mark.parametrize("spare", [0, 1])
def test_a_drain_with_too_few_descriptors_strands_no_page(managed, spare):
    service, _ = managed()
    service.warm(*memory())
    with service.connect() as client:
        ask(client, request="stock", hold=True)
        limit = sorted(set(range(100)) - set(open_files(service.process.pid)))[spare]
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
        reply, _ = ask(client, request="drain")
    assert (reply["reply"], pages_in_use()) == ("done", 0)


def test_a_killed_service_never_hands_out_a_used_file(managed, spawn):
    service, manager = managed()
    rng = random.Random(1)
    for _ in range(20):
        service.run("drain")
        service.warm(*memory())
        first = spawn(["-S", *memory()], service.options)
        time.sleep(rng.uniform(0, 0.02))
        manager.restart("kill")
        assert first.has_started() and mapped_pages(first.pid) == 32
        assert not huge_inodes(first.pid) & (service.files() | manager.inodes())
        first.stop()


@pytest.mark.parametrize("name", ["layouts.json", "layouts.json.new"])
def test_a_fifo_in_the_state_directory_holds_up_nothing(serve, start, name):
    service = serve("keep-warm = true\n")
    service.stop()
    state = Path(service.folder.name)
    (state / name).unlink(missing_ok=True)
    os.mkfifo(state / name)
    service.start()
    start(["-S", "-name", "g", *memory()], service.options).stop()
    service.await_stock(("g", "ready", 32))
    eventually((state / "layouts.json").is_file)
    service.process.terminate()
    assert service.process.wait(20) == 0
