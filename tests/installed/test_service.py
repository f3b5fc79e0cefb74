"""The service behind libvirt, whose guests are confined to one CPU and are not root."""
import contextlib
import glob
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from gate import Gate
from harness import eventually, mapped_pages, memory, pool, proc
from remedies import launchers
from served import CONFINED, huge_inodes
from virt import FILE, MEMFD, PLAIN, SHARED, WRAPPER, stock, virsh

ONE_CPU = "<cputune><emulatorpin cpuset='0'/></cputune>"
GROUP = '[service]\nguest-group = "libvirt-qemu"\n'


def companions():
    """The sandbox has a process table of its own."""
    return [pid for pid in os.listdir("/proc") if proc(pid, "comm") == "prealloc-compan\n"]


@pytest.fixture
def serve(define, configure):
    services = []

    def make(config, **variables):
        configure(config + GROUP)
        command = [*CONFINED, "qemu-prealloc", "serve"]
        services.append(
            subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | variables)
        )
        assert b"listening" in services[-1].stderr.readline()
        return services[-1]

    yield make
    for service in services:
        service.terminate()
        service.communicate()
    shutil.rmtree("/var/lib/qemu-prealloc", ignore_errors=True)


@pytest.mark.parametrize("backing", [FILE, SHARED], ids=["in-place", "handed-over"])
def test_a_cold_start_uses_every_cpu_despite_emulatorpin(define, serve, backing):
    service = serve("grow-pool = true\n")
    pages = pool("free") + 8
    guest = define(extra=backing + ONE_CPU, mib=2 * pages)
    worked_on = set()
    with subprocess.Popen(["virsh", "-c", "qemu:///system", "start", guest.name]) as starting:
        while starting.poll() is None:
            for pid in [service.pid] if backing == SHARED else companions():
                for thread in glob.glob(f"/proc/{pid}/task/*"):
                    with contextlib.suppress(ProcessLookupError):
                        mask = os.sched_getaffinity(int(os.path.basename(thread)))
                        worked_on |= mask if len(mask) == 1 else set()
    assert worked_on == os.sched_getaffinity(0)
    assert os.sched_getaffinity(guest.pid) == {0} and mapped_pages(guest.pid) == pages
    assert "emulatorpin" not in guest.log()


def test_a_guest_known_only_by_name_starts_warm_every_time(define, serve):
    guest = define(extra=SHARED + ONE_CPU)
    service = serve("[guest.g]\nkeep-warm = true\n")
    for _ in range(3):
        eventually(stock, [("g", "ready")])
        staged = huge_inodes(service.pid)
        guest.do("start")
        assert huge_inodes(guest.pid) == staged and stock() == []
        guest.do("destroy")


@pytest.mark.parametrize("backing", [FILE, MEMFD], ids=["file", "memfd"])
def test_a_kept_guest_with_other_memory_starts_cold_and_is_told_the_xml(define, serve, backing):
    guest = define(extra=backing)
    serve("[guest.g]\nkeep-warm = true\n")
    guest.do("start")
    [advice] = launchers("never_warm", guest.log())
    assert guest.is_filled_by_us() and stock() == []
    guest.do("destroy")
    as_advised = re.sub(
        "(?s)<memoryBacking>.*</memoryBacking>", advice.partition("domain ")[2], guest.do("dumpxml")
    )
    Path("/run/advised.xml").write_text(as_advised)
    virsh("define", "/run/advised.xml")
    guest.do("start")
    guest.do("destroy")
    eventually(stock, [("g", "ready")])


def test_the_service_reads_a_domain_without_touching_its_devices(add, serve, tmp_path):
    (tmp_path / "ifup").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (tmp_path / "ifup").chmod(0o755)
    tap = f"<interface type='ethernet'><script path='{tmp_path}/ifup'/></interface>"
    address = "<source><address bus='0x81' slot='0' function='0'/></source>"
    gpu = f"<hostdev mode='subsystem' type='pci' managed='yes'>{address}</hostdev>"
    add("db", extra=SHARED, emulator=WRAPPER, devices=tap)
    add("gpu", extra=SHARED, emulator=WRAPPER, devices=gpu)
    add("private", emulator=WRAPPER)
    service = serve("keep-warm = true\n")
    assert b"'private' is not kept warm" in service.stderr.readline()
    eventually(lambda: sorted(stock()), [("db", "ready"), ("gpu", "ready")])
    assert not (tmp_path / "ran").exists()


def test_disable_gives_the_stock_back(add, serve):
    add("db", pool("free"), SHARED, WRAPPER)
    serve("keep-warm = true\n")
    eventually(stock, [("db", "ready")])
    subprocess.run(["qemu-prealloc", "disable", "--all"], check=True)
    virsh("start", "db")
    virsh("destroy", "db")


@pytest.mark.parametrize("change", ["unwrapped", "renamed", "undefined"])
def test_stock_follows_the_domains_definition(add, serve, tmp_path, change):
    add("db", extra=SHARED, emulator=WRAPPER)
    serve("keep-warm = true\n")
    eventually(stock, [("db", "ready")])
    (tmp_path / "plain.xml").write_text(virsh("dumpxml", "db").replace(WRAPPER, PLAIN))
    commands = {"unwrapped": f"define {tmp_path}/plain.xml", "renamed": "domrename db new"}
    virsh(commands.get(change, "undefine db"))
    eventually(stock, [("new", "ready")] if change == "renamed" else [])


@pytest.fixture
def gate(daemons, tmp_path):
    with contextlib.closing(Gate(tmp_path / "gate", "/run/libvirt/libvirt-sock", "open")) as made:
        yield made


def test_a_domain_that_is_enabled_while_the_service_reads_it_is_kept_warm(add, serve, gate):
    add("db", extra=SHARED)
    gate.held_text = b"guest=db"
    serve("keep-warm = true\n", LIBVIRT_DEFAULT_URI=gate.uri)
    eventually(lambda: gate.has_held)
    subprocess.run(["qemu-prealloc", "enable", "db"], check=True)
    assert stock() == []  # by its reply, the service has seen the new definition
    gate.held_text = None
    eventually(stock, [("db", "ready")])


@pytest.mark.parametrize("is_drained", [False, True])
def test_a_domain_that_has_stock_when_it_is_enabled_is_remembered(add, serve, gate, is_drained):
    add("db", extra=SHARED)
    service = serve("keep-warm = true\n", LIBVIRT_DEFAULT_URI=gate.uri)
    assert b"'db' is not kept warm" in service.stderr.readline()
    subprocess.run(["qemu-prealloc", "warm", PLAIN, "-name", "db", *memory(mib=32)], check=True)
    gate.held_text = b"guest=db"
    subprocess.run(["qemu-prealloc", "enable", "db"], check=True)
    eventually(lambda: gate.has_held)
    if is_drained:
        subprocess.run(["qemu-prealloc", "drain"], check=True)
    gate.held_text = None
    add("z", extra=SHARED, emulator=WRAPPER)  # libvirt is asked about one guest at a time
    eventually(lambda: ("z", "ready") in stock())
    assert sorted(stock()) == [("db", "ready"), ("z", "ready")][is_drained:]
    layouts = Path("/var/lib/qemu-prealloc/layouts.json")
    eventually(lambda: layouts.exists() and "db" in json.loads(layouts.read_text())["guests"])


def test_systemd_accepts_the_units():
    units = list(Path("/usr/lib/systemd/system").glob("qemu-prealloc*.service"))
    result = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", *units], capture_output=True, check=False
    )
    assert units and (result.returncode, result.stderr) == (0, b"")
