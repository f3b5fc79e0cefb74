import os

import pytest
from harness import HUGE, Guest, eventually, helpers, pool
from release import NEW, OLD, using
from served import Service


@pytest.fixture(autouse=True)
def apart_from_the_host(tmp_path_factory, monkeypatch):
    """Keeps the host's configuration, service and libvirt out, and leaves the pool as it was."""
    if not HUGE or not os.path.exists(OLD):
        pytest.skip("needs the release and hugepages; run tools/test-compatibility")
    folder = tmp_path_factory.mktemp("host")
    (folder / "config").write_text('socket = "none"\n')
    (folder / "virsh").symlink_to("/bin/true")
    monkeypatch.setenv("QEMU_PREALLOC_CONFIG", str(folder / "config"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def state():
        return [pool(name) for name in ("nr", "free", "resv")], helpers()

    before = state()
    yield
    eventually(state, before)


@pytest.fixture(params=[(OLD, NEW), (NEW, OLD)], ids=["old-then-new", "new-then-old"])
def both(request):
    """The two programs, in each order."""
    return request.param


@pytest.fixture
def spawn(apart_from_the_host):
    guests = []

    def make(program, args, options=()):
        with using(program):
            guests.append(Guest(args, options))
        return guests[-1]

    yield make
    for guest in guests:
        guest.stop()


@pytest.fixture
def start(spawn):
    def make(*args):
        guest = spawn(*args)
        assert guest.has_started(), guest.stderr()
        return guest

    return make


@pytest.fixture
def serve(apart_from_the_host):
    services = []

    def make(program, config="", *args):
        services.append(Service(config))
        with using(program):
            return services[-1].start(*args)

    yield make
    for service in services:
        service.stop("kill")
        service.folder.cleanup()
