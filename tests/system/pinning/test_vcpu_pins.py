"""Pinning vCPUs, as far as one node shows it."""
import json
import os
import time

import pytest
from harness import claimed_cpus, eventually, helpers, launcher, memory


pytestmark = pytest.mark.main_job

ALL = os.sched_getaffinity(0)
FIRST = min(ALL)
ONE_TO_ONE = ["--pin", "one-to-one"]


def test_a_paused_guest_is_pinned_at_its_first_resume_only(start, halting_bios):
    guest = start(["-S", *halting_bios], ["--pin", FIRST])
    time.sleep(0.2)
    assert guest.masks() == [ALL] and not guest.qmp("query-status")["running"]
    guest.qmp("cont")
    eventually(guest.masks, [{FIRST}])
    eventually(lambda: os.sched_getaffinity(guest.pid), ALL - {FIRST})
    os.sched_setaffinity(guest.vcpu_threads()[0], ALL)
    guest.qmp("stop")
    guest.qmp("cont")
    eventually(helpers, [])
    assert guest.masks() == [ALL]


def test_a_hot_plugged_vcpu_gets_a_cpu_and_a_claim(start, halting_bios):
    guest = start([*halting_bios, "-smp", "1,maxcpus=2,sockets=2"], ["--pin", "1,0"])
    eventually(guest.masks, [{1}])
    # A new thread inherits the main loop's mask, which must not be the right answer already.
    eventually(lambda: 1 in os.sched_getaffinity(guest.pid), False)
    os.sched_setaffinity(guest.pid, ALL)
    slot = next(slot for slot in guest.qmp("query-hotpluggable-cpus") if "qom-path" not in slot)
    guest.qmp("device_add", driver=slot["type"], id="more", **slot["props"])
    eventually(guest.masks, [{1}, {0}])
    assert claimed_cpus() == {0, 1}


def test_vcpus_that_share_a_thread_share_their_cpus(start, halting_bios):
    guest = start([*halting_bios, "-smp", "2"], ["--pin", "0,1"], accel="tcg,thread=single")
    eventually(helpers, [])
    assert guest.masks() == [{0, 1}, {0, 1}]


def test_too_few_cpus_are_refused_before_any_fill(tmp_path):
    result = launcher(
        *ONE_TO_ONE, "--report", tmp_path / "report", "true", *memory(), "-smp", len(ALL) + 1
    )
    assert result.returncode == 125
    assert f"needs {len(ALL) + 1} CPUs on node 0, but {len(ALL)} are free" in result.stderr
    assert "fill" not in json.loads((tmp_path / "report").read_text())["timings_ms"]
