"""These tests run in ./sandbox, against the package as dpkg installs it."""
import os
import subprocess
from pathlib import Path

import pytest
from harness import eventually, pool, proc
from packages import build_deb
from virt import CONFIG, Daemons, Domain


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


def leftovers():
    """The sandbox has a process table of its own, so all that is in it is ours."""
    processes = [proc(pid, "comm") for pid in os.listdir("/proc") if pid.isdigit()]
    return (
        [name for name in processes if name.startswith(("qemu", "prealloc"))],
        [path for path in Path("/dev/hugepages").rglob("*") if path.is_file()],
        [pool(counter) for counter in ("nr", "free", "resv")],
    )


@pytest.fixture
def nothing_left_behind(daemons):
    before = leftovers()
    yield
    eventually(leftovers, before)


@pytest.fixture
def define(nothing_left_behind, configure):
    domains = []

    def make(*args, **kwargs):
        domains.append(Domain(*args, **kwargs))
        return domains[-1]

    yield make
    for domain in domains:
        domain.remove()
