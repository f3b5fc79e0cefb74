"""During an upgrade, launchers of both versions share a host."""
import json
import os
import signal
import time

import pytest
from harness import claimed_cpus, eventually, mapped_pages, memory, pages_in_use, stop_mid_fill
from initramfs import QEMU
from release import run, using


def test_a_cpu_that_one_has_claimed_is_not_given_out_by_the_other(both, start):
    first, second = both
    cpu = max(os.sched_getaffinity(0))
    guest = start(first, ["-S"], ["--pin", cpu])
    assert claimed_cpus() == {cpu}
    refused = run(second, "--pin", cpu, "true")
    assert refused.returncode == 125 and "dedicated to another guest" in refused.stderr
    planned = json.loads(run(second, "plan", "--json", "--pin", "one-to-one", QEMU).stdout)
    assert cpu not in [cpu for vcpu in planned["vcpus"] for cpu in vcpu["cpus"]]
    guest.stop()
    eventually(claimed_cpus, set())
    start(second, ["-S"], ["--pin", cpu])
    assert claimed_cpus() == {cpu}


@pytest.mark.parametrize("resumes", [True, False], ids=["resumes", "stays-stopped"])
def test_a_launch_waits_for_the_others_pool_lock_but_not_for_ever(both, spawn, resumes):
    first, second = both
    with using(first):
        line = ["-S", *memory(mib=400)]
        holder = stop_mid_fill(lambda: spawn(first, line, ["--threads", "2"]).process)
    time.sleep(0.2)  # its workers finish the pages that they are on
    in_use = pages_in_use()
    waiter = spawn(second, ["-S", *memory()])
    time.sleep(1)
    assert os.path.samefile(f"/proc/{waiter.pid}/exe", second) and pages_in_use() == in_use
    if resumes:
        holder.send_signal(signal.SIGCONT)
    assert waiter.has_started() and mapped_pages(waiter.pid) == 32
    assert ("without the lock" in waiter.stderr()) != resumes
