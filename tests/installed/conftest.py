"""These tests run in ./sandbox, against the package as dpkg installs it."""
import os
import subprocess
from pathlib import Path

import pytest
from harness import eventually, pool, proc
from packages import build_deb
from virt import CONFIG, Daemons, Domain, domain_xml, uuids, virsh


@pytest.fixture(scope="session", autouse=True)
def package(tmp_path_factory):
    if not os.environ.get("SANDBOX"):
        pytest.skip("changes /usr and /etc; run under tests/installed/sandbox")
    deb = build_deb(tmp_path_factory.mktemp("package"))
    subprocess.run(["dpkg", "--install", "--force-confnew", deb], check=True)
    return deb


@pytest.fixture(scope="session")
def daemons(package):
    running = Daemons()
    yield running
    running.close()


@pytest.fixture
def configure():
    original = CONFIG.read_text()
    yield CONFIG.write_text
    CONFIG.write_text(original)


def guests_and_helpers():
    """The sandbox has a process table of its own, so all that is in it is ours."""
    processes = {(pid, proc(pid, "comm")) for pid in os.listdir("/proc") if pid.isdigit()}
    return {(pid, name) for pid, name in processes if name.startswith(("qemu", "prealloc"))}


def files_and_pool():
    return (
        [path for path in Path("/dev/hugepages").rglob("*") if path.is_file()],
        [pool(counter) for counter in ("nr", "free", "resv")],
    )


@pytest.fixture
def nothing_left_behind(daemons):
    """A process that was there before may end, as libvirt's probe of a QEMU does."""
    running, before = guests_and_helpers(), files_and_pool()
    yield
    eventually(lambda: (guests_and_helpers() - running, files_and_pool()), (set(), before))


@pytest.fixture
def define(nothing_left_behind, configure):
    domains = []

    def make(*args, **kwargs):
        domains.append(Domain(*args, **kwargs))
        return domains[-1]

    yield make
    for domain in domains:
        domain.remove()


@pytest.fixture
def add(nothing_left_behind, configure, tmp_path):
    def make(name, *args, **kwargs):
        (tmp_path / "new.xml").write_text(domain_xml(name, *args, **kwargs))
        virsh("define", tmp_path / "new.xml")
        return name

    yield make
    running = virsh("list", "--uuid").split()
    for uuid in running:
        virsh("destroy", uuid)
    if left := uuids():
        virsh("; ".join(f"undefine {uuid} --managed-save --snapshots-metadata" for uuid in left))
    for note in Path("/var/lib/qemu-prealloc-emulators").glob("*"):
        note.unlink()
