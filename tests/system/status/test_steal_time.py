"""Steal time, and vCPUs that contend for a CPU."""
import json
import os
import subprocess

import pytest
from harness import LAUNCHER, PAGE, eventually, launcher, memory, proc
from prometheus_client.parser import text_string_to_metric_families

CPU = max(os.sched_getaffinity(0))


def test_a_spinning_vcpu_alone_and_beside_one_busy_process(start, tmp_path):
    (tmp_path / "spin").write_bytes(b"\xeb\xfe" * 32768)  # jmp $
    guest = start(["-bios", tmp_path / "spin"], ["--pin", CPU])
    eventually(guest.masks, [{CPU}])
    seen = []
    # Both outweigh whatever else runs on the host.
    for thread in os.listdir(f"/proc/{guest.pid}/task"):
        os.setpriority(os.PRIO_PROCESS, int(thread), -20)
    spin = ["nice", "-n", "-40", "taskset", "-c", str(CPU), "sh", "-c", "while :; do :; done"]

    def steal_is_within(least, most):
        seen.append(json.loads(launcher("status", "--json", guest.pid).stdout))
        return least <= seen[-1]["guests"][0]["vcpus"][0]["steal_percent"] <= most

    eventually(lambda: steal_is_within(0, 5))
    assert seen[-1]["findings"] == []

    with subprocess.Popen(spin) as rival:
        try:
            eventually(lambda: steal_is_within(44, 56))
        finally:
            rival.kill()
    [finding] = seen[-1]["findings"]
    assert (
        f"CPU {CPU} is contended" in finding["message"]
        and f"sh (PID {rival.pid})" in finding["message"]
    )


def test_a_guests_name_stays_text_in_every_output(start, serve):
    name = 'a"} 1\n\\\x1b[2J\udcff'
    readable = name.replace("\udcff", "\ufffdff")
    service = serve()
    service.warm("-name", name, *memory())
    guest = start(["-S", "-name", name, *memory(mib=32)], None)

    assert (
        json.loads(service.run("status", "--json", guest.pid).stdout)["guests"][0]["name"]
        == readable
    )
    text = service.run("status").stdout
    assert "\x1b" not in text and 'a"} 1\\x0a\\\\x1b[2J' in text
    samples = [
        sample
        for family in text_string_to_metric_families(service.run("status", "--prometheus").stdout)
        for sample in family.samples
    ]
    ours = {
        s.name: s.value
        for s in samples
        if s.labels.get("guest") == readable.replace("\x1b", "\ufffd1b")
        and s.labels.get("page_size", str(PAGE)) == str(PAGE)
    }
    assert (
        ours["qemu_prealloc_guest_memory_bytes"] == 16 * PAGE
        and ours["qemu_prealloc_stock_bytes"] == 32 * PAGE
    )
    assert "qemu_prealloc_vcpu_steal_ratio" in ours and "qemu_prealloc_pool_bytes" in [
        s.name for s in samples
    ]


def test_watch_follows_the_host(start):
    with subprocess.Popen(
        [LAUNCHER, "status", "--watch", "--sample", "0.05"], stdout=subprocess.PIPE, text=True
    ) as watch:
        try:
            assert "node" in watch.stdout.readline()
            start(["-S", "-name", "newcomer"])
            assert any("newcomer" in watch.stdout.readline() for _ in range(5000))
        finally:
            watch.kill()


def test_watching_one_guest_ends_with_that_guest(start):
    guest = start(["-S"])
    command = [LAUNCHER, "status", "--watch", "--sample", "0.05", str(guest.pid)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        watch.stdout.readline()
        guest.stop()
        assert b"has ended" in watch.communicate()[1] and watch.returncode == 0


@pytest.mark.parametrize(
    "args, cause",
    [
        (["--low", "5"], "below the high mark"),
        (["--high", "many"], "not a number"),
        (["--cgroups", "/"], "below the root"),
        (["--cgroups", "a,a/b"], "holds the other"),
        ([], "cannot read the CPUs' steal time"),
    ],
)
def test_the_governors_mistakes_name_their_cause(tmp_path, args, cause):
    result = launcher("govern", "--dry-run", "--sysroot", tmp_path, *args)
    assert result.returncode == 125 and cause in result.stderr


def test_a_vcpu_that_gets_no_cpu_at_all_has_lost_all_its_time(start, tmp_path):
    (tmp_path / "spin").write_bytes(b"\xeb\xfe" * 32768)
    guest = start(["-bios", tmp_path / "spin", "-name", "g,debug-threads=on"], None)
    [vcpu], cpu = guest.vcpu_threads(), min(os.sched_getaffinity(0))
    os.sched_setaffinity(vcpu, {cpu})
    os.sched_setscheduler(vcpu, os.SCHED_IDLE, os.sched_param(0))
    hog = ["taskset", "-c", str(cpu), "nice", "-n", "-20", "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(hog) as rival:
        try:
            eventually(
                lambda: "State:\tR" in proc(rival.pid, "status") and "sh" in proc(rival.pid, "comm")
            )
            for _ in range(3):
                said = launcher("status", "--json", "--sample", "0.2", guest.pid).stdout
                assert json.loads(said)["guests"][0]["vcpus"][0]["steal_percent"] > 50
        finally:
            rival.kill()
