"""Growth through nr_hugepages, with each write held up as on a host that has to compact."""
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import NODE_POOL, PAGE, eventually, helpers, pool
from served import ask, file_of, send, slowed

STEP = 128


@pytest.fixture
def service(serve):
    service = serve()
    service.stop()
    service.prefix = slowed("write", NODE_POOL / "nr_hugepages")
    return service.start()


def growth(pages):
    return {"request": "supply", "files": [], "growth": [[PAGE, 0, pages]]}


def sizes_until(is_done):
    sizes = set()
    eventually(lambda: sizes.add(pool("nr")) or is_done())
    return sizes | {pool("nr")}


def test_a_growth_shows_in_the_pool_while_it_goes_on(service):
    """Those who wait for the growth, or for its lock, have nothing else to go by."""
    total = pool("nr")
    with service.connect() as client, ThreadPoolExecutor() as threads:
        asking = threads.submit(ask, client, **growth(2 * STEP + 5))
        sizes = sizes_until(asking.done)
    _, [lifeline] = asking.result()
    lifeline.close()
    assert sizes >= {total + STEP, total + 2 * STEP, total + 2 * STEP + 5}


def test_growths_that_overlap_without_the_pools_lock_lose_no_page(service):
    total = pool("nr")
    with service.connect() as one, service.connect() as other, ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda client: ask(client, **growth(40)), (one, other)))
    grown = pool("nr")
    for _, [lifeline] in answers:
        lifeline.close()
    eventually(helpers, [])
    assert (grown, pool("nr")) == (total + 80, total)


@pytest.mark.parametrize("kind", ["supply", "stage"])
def test_a_growth_stops_when_its_client_has_gone(service, kind):
    total = pool("nr")
    staging = {"request": "stage", "files": [file_of(pool("free") + 8 * STEP)], "may_grow": True}
    request = staging if kind == "stage" else growth(8 * STEP)
    with service.connect() as client:
        send(client, **request)
        eventually(lambda: pool("nr") > total)
    assert max(sizes_until(lambda: not helpers())) < total + 8 * STEP
    assert pool("nr") == total


def test_a_drain_stops_a_stagings_growth(service):
    total, files = pool("nr"), [file_of(pool("free") + 8 * STEP)]
    with service.connect() as client, ThreadPoolExecutor() as threads:
        asking = threads.submit(ask, client, request="stage", files=files, may_grow=True)
        eventually(lambda: pool("nr") > total)
        service.run("drain")
        sizes = sizes_until(lambda: not helpers())
    assert "drained" in json.dumps(asking.result()[0])
    assert max(sizes) < total + 8 * STEP and pool("nr") == total
