"""The service behind libvirt, whose guests are confined to one CPU and are not root."""
import os
import subprocess
from pathlib import Path

import pytest
from harness import eventually, mapped_pages, pool, proc
from served import CONFINED, huge_inodes
from virt import FILE, MEMFD, stock

ONE_CPU = "<cputune><emulatorpin cpuset='0'/></cputune>"
GROUP = '[service]\nguest-group = "libvirt-qemu"\n'


@pytest.fixture
def serve(define, configure):
    services = []

    def make(config):
        configure(config + GROUP)
        services.append(
            subprocess.Popen([*CONFINED, "qemu-prealloc", "serve"], stderr=subprocess.PIPE)
        )
        assert b"listening" in services[-1].stderr.readline()
        return services[-1]

    yield make
    for service in services:
        service.terminate()
        service.communicate()
    Path("/var/lib/qemu-prealloc/layouts.json").unlink(missing_ok=True)


def test_a_cold_start_uses_every_cpu_despite_emulatorpin(define, serve):
    service = serve("grow-pool = true\n")
    pages = pool("free") + 8
    guest = define(extra=FILE + ONE_CPU, mib=2 * pages)
    worked_on = set()
    with subprocess.Popen(["virsh", "-c", "qemu:///system", "start", guest.name]) as starting:
        while starting.poll() is None:
            for thread in os.listdir(f"/proc/{service.pid}/task"):
                mask = (
                    proc(service.pid, f"task/{thread}/status")
                    .partition("Cpus_allowed_list:\t")[2]
                    .split("\n")[0]
                )
                worked_on |= {int(mask)} if mask.isdigit() else set()
    assert worked_on == os.sched_getaffinity(0)
    assert os.sched_getaffinity(guest.pid) == {0} and mapped_pages(guest.pid) == pages
    assert "emulatorpin" not in guest.log()


@pytest.mark.parametrize("backing", [FILE, MEMFD], ids=["file", "memfd"])
def test_a_guest_known_only_by_name_starts_warm_every_time(define, serve, backing):
    guest = define(extra=backing + ONE_CPU)
    service = serve("[guest.g]\nkeep-warm = true\n")
    for _ in range(3):
        eventually(stock, [("g", "ready")])
        staged = huge_inodes(service.pid)
        guest.do("start")
        assert huge_inodes(guest.pid) == staged and stock() == []
        guest.do("destroy")


def test_systemd_accepts_the_units():
    units = list(Path("/usr/lib/systemd/system").glob("qemu-prealloc*.service"))
    result = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", *units], capture_output=True, check=False
    )
    assert units and (result.returncode, result.stderr) == (0, b"")
