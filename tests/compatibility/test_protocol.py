"""Protocol 1: the service is of one version, and every command of the other."""
import json

import pytest
from harness import PAGE, eventually, mapped_pages, memory, pages_in_use, pool
from release import using
from served import huge_inodes

CONFIG = "[guest.kept]\nkeep-warm = true\n[guest.off]\nenabled = false\n"


@pytest.fixture
def client(both):
    return both[1]


@pytest.fixture
def service(both, serve, client):
    started = serve(both[0], CONFIG)
    with using(client):
        yield started


@pytest.mark.parametrize("kind", ["memfd", "file"])
def test_a_warm_start_gets_the_staged_file(service, client, start, tmp_path, kind):
    service.warm("-name", "g", *memory(kind))
    staged, in_use = service.files(), pages_in_use()
    assert len(staged) == 1 and service.stock() == [("g", "ready", 32)]
    options = [*service.options, "--report", tmp_path / "report"]
    guest = start(client, ["-S", "-name", "g", *memory(kind)], options)
    assert huge_inodes(guest.pid) == staged and pages_in_use() == in_use
    assert json.loads((tmp_path / "report").read_text())["warm_bytes"] == 32 * PAGE
    eventually(lambda: (service.files(), service.stock()), (set(), []))


@pytest.mark.parametrize("mib", [32, 128], ids=["trimmed", "topped-up"])
def test_stock_of_another_size_is_used(service, client, start, mib):
    before = pages_in_use()
    service.warm("--size", "64M")
    staged = service.files()
    guest = start(client, ["-S", *memory(mib=mib)], service.options)
    assert huge_inodes(guest.pid) == staged
    assert pages_in_use() - before == mapped_pages(guest.pid) == mib // 2


def test_drain_gives_back_one_guests_stock_or_all(service):
    before = pages_in_use()
    for name in "abc":
        service.warm("-name", name, *memory())
    assert "gave back 64 MiB" in service.run("drain", "b").stderr
    assert pages_in_use() - before == 64
    assert sorted(service.stock()) == [("a", "ready", 32), ("c", "ready", 32)]
    assert "gave back 128 MiB" in service.run("drain").stderr
    assert (pages_in_use(), service.files()) == (before, set())


@pytest.mark.parametrize(
    "name, options, more",
    [
        ("g", ["--no-handover"], "prealloc=on"),
        ("g", [], "prealloc=off"),
        ("off", [], "prealloc=on"),
    ],
    ids=["delegated", "left", "turned-off"],
)
def test_stock_makes_way(service, client, start, name, options, more):
    free = pool("free")
    service.warm("--size", f"{2 * free}M")
    guest = start(client, ["-S", "-name", name, *memory(more=more)], [*service.options, *options])
    assert mapped_pages(guest.pid) == (32 if more == "prealloc=on" else 0)
    assert sum(pages for _, _, pages in service.stock()) <= free - 32


def test_a_kept_guest_is_staged_when_it_ends(service, client, start):
    line = ["-S", "-name", "kept", *memory()]
    guest = start(client, line, service.options)
    assert service.files() == set()
    guest.stop()
    eventually(service.stock, [("kept", "ready", 32)])
    staged = service.files()
    assert huge_inodes(start(client, line, service.options).pid) == staged


def test_a_shortage_is_refused_and_growth_is_given_back(service):
    total, size = pool("nr"), f"{2 * pool('free') + 8}M"
    refused = service.run("warm", "--size", size)
    assert refused.returncode == 125 and "pages" in refused.stderr
    service.warm("--size", size, "--grow-pool")
    assert (pool("nr"), pool("free")) == (total + 4, 0)
    service.run("drain")
    eventually(lambda: pool("nr"), total)
