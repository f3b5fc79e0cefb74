"""A launch waits for a paused service only where that can help."""
import signal
import subprocess
import time

import pytest
from harness import LAUNCHER, MIB, NODE_POOL, PAGE, eventually, fake_qemu, launcher, memory, pool


@pytest.mark.parametrize("unchanged", [[], ["-set", "device.none.memdev=x"]], ids=["ours", "as-is"])
def test_a_paused_service_that_holds_the_pages_is_waited_for(serve, tmp_path, unchanged):
    service = serve()
    mib = pool("free") * PAGE // MIB
    service.warm("--size", f"{mib}M")
    taker = fake_qemu(tmp_path, f"cat {NODE_POOL}/free_hugepages")
    service.process.send_signal(signal.SIGSTOP)
    with subprocess.Popen(
        [LAUNCHER, *service.options, taker, *memory(mib=mib), *unchanged],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert "waiting up to 40 s" in process.stderr.readline()
            time.sleep(3)
        finally:
            service.process.send_signal(signal.SIGCONT)
        assert int(process.stdout.read()) == (mib * MIB // PAGE if unchanged else 0)
        assert process.wait() == 0
    assert not service.files()


def test_a_paused_service_is_not_waited_for_where_its_stock_could_not_help(serve):
    service = serve()
    service.process.send_signal(signal.SIGSTOP)
    result = launcher(*service.options, "true", *memory(mib=2 * pool("nr") + 2))
    assert result.returncode == 125 and "waiting" not in result.stderr


def test_a_paused_service_is_waited_for_even_where_qemu_takes_the_pages(serve, spawn):
    service = serve()
    service.warm("--size", f"{2 * pool('free')}M")
    service.process.send_signal(signal.SIGSTOP)
    guest = spawn(["-S", *memory(more="prealloc=off")], service.options)
    eventually(lambda: "waiting up to" in guest.stderr())
    service.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and pool("resv") == 32


def test_a_paused_service_is_waited_for_where_only_it_can_grow_the_pool(serve, spawn):
    service, total = serve(), pool("nr")
    read_only = ["unshare", "--mount", "sh", "-c", 'mount -o remount,bind,ro /sys; exec "$@"', "sh"]
    service.process.send_signal(signal.SIGSTOP)
    line = ["-S", *memory(mib=2 * pool("free") + 2)]
    guest = spawn(line, [*service.options, "--grow-pool"], read_only)
    eventually(lambda: "waiting up to" in guest.stderr())
    service.process.send_signal(signal.SIGCONT)
    assert guest.has_started() and pool("nr") == total + 1
