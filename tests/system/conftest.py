import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import HUGE, Guest, eventually, helpers, pool
from served import Service
from surroundings import Confined


@pytest.fixture(autouse=True)
def nothing_left_behind():
    """Every test must end with the pool, the mount and the process table as it found them."""
    if not HUGE:
        pytest.skip("needs hugepages; run under tools/with-hugepages")

    def state():
        return [pool(name) for name in ("nr", "free", "resv")], os.listdir(HUGE), helpers()

    before = state()
    yield
    eventually(state, before)


@pytest.fixture
def spawn(nothing_left_behind):
    """Makes guests without waiting for them, and ends them after the test."""
    guests = []

    def make(*args, **kwargs):
        guests.append(Guest(*args, **kwargs))
        return guests[-1]

    yield make
    for guest in guests:
        guest.stop()


@pytest.fixture
def start(spawn):
    def make(*args, **kwargs):
        guest = spawn(*args, **kwargs)
        assert guest.has_started(), guest.stderr()
        return guest

    return make


@pytest.fixture
def named_file(nothing_left_behind):
    path = Path(HUGE) / "named"
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def mount(nothing_left_behind):
    """Mounts a hugetlbfs with the given options."""
    with tempfile.TemporaryDirectory() as folder:

        def make(options):
            subprocess.run(["mount", "-t", "hugetlbfs", "-o", options, "none", folder], check=True)
            return folder

        yield make
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def halting_bios(tmp_path):
    """A firmware that only halts, so that a running guest takes no CPU time."""
    (tmp_path / "halt").write_bytes(b"\xf4" * 65536)
    return ["-bios", tmp_path / "halt"]


@pytest.fixture
def serve(nothing_left_behind):
    services = []

    def make(config="", *args, **environment):
        services.append(Service(config))
        services[-1].env.update(environment)
        return services[-1].start(*args)

    yield make
    for service in services:
        service.stop("kill")
        service.folder.cleanup()


@pytest.fixture
def public():
    """A folder that any user can use."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@pytest.fixture
def confine(nothing_left_behind):
    """Makes guests in a place of surroundings.py, and ends them after the test."""
    guests = []

    def make(*args, **kwargs):
        guests.append(Confined(*args, **kwargs))
        return guests[-1]

    yield make
    for guest in guests:
        guest.stop()
