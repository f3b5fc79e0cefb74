"""What earlier releases have stored still opens. tests/installed has libvirt's part."""
import contextlib
import shutil

import pytest
from harness import PROJECT, memory, plan
from initramfs import QEMU
from journal import Journal

pytestmark = pytest.mark.main_job

STORED = PROJECT / "tests/data/stored"


def test_the_first_releases_configuration():
    def planned(name):
        return plan("--config", STORED / "config.toml", QEMU, "-name", name, *memory())

    assert [len(vcpu["cpus"]) for vcpu in planned("db-1")["vcpus"]] == [1]
    assert planned("mail")["backends"][0]["action"] == "fill"
    assert "turns the launcher off" in planned("legacy")["warnings"][0]


def test_layouts_of_format_1(serve):
    service = serve("keep-warm = true\n")
    service.stop()
    shutil.copy(STORED / "layouts.json", service.layouts_file)
    service.start()
    service.await_stock(("db", "ready", 4))


def test_a_start_record():
    with contextlib.closing(Journal()) as journal:
        journal.start()
        journal.run("logger", f"--journald={STORED / 'start-record.txt'}")
        [start] = journal.starts()
    assert (start["guest"], start["kind"], start["size"]) == ("db", "cold", 64 << 20)
    assert (start["seconds"], start["phase_seconds"]["fill"]) == (0.031077, 0.009818)
    assert start["ready_ms"] is None
