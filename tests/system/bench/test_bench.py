"""That bench measures the right things and tidies up. Nothing here asserts a speed."""
import json
import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import HUGE, LAUNCHER, MIB, PAGE, PROJECT, eventually, launcher, pages_in_use, pool
from initramfs import QEMU
from surroundings import Cgroup


def bench(*args):
    result = launcher("bench", args[0], "--json", *args[1:])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def huge_pages(case):
    return sum(place["pages"] for place in case["pages"] if place["page_size"] == PAGE)


def test_start_reports_each_case_and_draws_it(tmp_path):
    report = bench("start", "--size", "64M", "--runs", "3", "--svg", tmp_path / "chart")
    cases = {case["name"]: case for case in report["cases"]}
    assert {name: huge_pages(case) for name, case in cases.items()} == {
        "floor": 0,
        "qemu-default": 32,
        "qemu-tuned": 32,
        "cold": 32,
        "background": 32,
        "warm": 32,
    }
    for case in cases.values():
        assert case["median_ms"] == sorted(case["samples_ms"])[1]
        assert case["ratio_to_tuned"] == pytest.approx(
            case["median_ms"] / cases["qemu-tuned"]["median_ms"]
        )
    assert {"plan", "fill", "qemu"} <= set(cases["cold"]["phases_ms"]) and "staging_ms" in cases[
        "warm"
    ]
    assert [name for name, case in cases.items() if "until_full_ms" in case] == ["background"]
    assert cases["background"]["until_full_ms"] >= cases["background"]["median_ms"]
    for name, until in (("cold", "median_ms"), ("background", "until_full_ms")):
        assert cases[name]["gib_per_s"] == pytest.approx(64 / 1024 / cases[name][until] * 1000)
    assert len(report["too_close"]) == 15  # three runs prove nothing
    assert set(cases) <= set(ElementTree.parse(tmp_path / "chart").getroot().itertext())


def test_only_the_memory_layout_of_a_command_line_is_used(tmp_path, named_file):
    report = bench(
        "start",
        "--runs",
        "1",
        "--",
        QEMU,
        "-m",
        "96M,slots=2,maxmem=1G",
        "-smp",
        "2",
        "-drive",
        "file=/no/such/disk",
        "-pidfile",
        tmp_path / "pid",
        "-daemonize",
        "-object",
        f"memory-backend-file,id=a,size=64M,mem-path={named_file},share=on",
        "-object",
        "memory-backend-ram,id=b,size=32M,host-nodes=0,policy=bind",
        "-object",
        "memory-backend-memfd,id=c,size=16M,hugetlb=on",
        "-numa",
        "node,memdev=a",
        "-numa",
        "node,memdev=b",
        "-device",
        "pc-dimm,memdev=c",
    )
    assert report["size"] == 112 * MIB
    # As it is written, the line preallocates nothing.
    assert [huge_pages(case) for case in report["cases"][1:]] == [0] + [40] * 5
    assert not named_file.exists() and os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "cause", [["-overcommit", "mem-lock=on"], ["-device", "vfio-pci,host=81:00.0"]]
)
def test_a_guest_that_pins_its_ram_gets_only_the_starts_that_it_can_have(cause):
    report = bench("start", "--runs", "1", "--", QEMU, "-m", "256", *cause)
    cases = {case["name"]: case for case in report["cases"]}
    assert list(cases) == ["as-written", "qemu-default", "qemu-tuned", "cold"]
    for case in cases.values():
        assert sum(each["pages"] * each["page_size"] for each in case["pages"]) >= 256 * MIB
    assert report["best"]["name"] in ("as-written", "cold") and report["projected_size"] is None


def test_a_guest_that_is_too_large_is_projected_from_a_part():
    line = ["--runs", "1", "--", QEMU, "-m", "1T", "-overcommit", "mem-lock=on"]
    with Cgroup("memory", 512 * MIB) as limited:
        command = [*limited.place.prefix, LAUNCHER, "bench", "start", *line]
        text = subprocess.check_output(command, text=True, preexec_fn=limited.place.enter)
    assert "256 MiB of its 1 TiB were timed" in text and text.count("projection") >= 5
    last = text.splitlines()[-1]
    assert re.fullmatch(r"Best start: (cold|as-written), by projection .* Setting: .*", last)


def test_an_arm_guest_needs_no_machine_and_may_have_many_vcpus_and_a_dimm():
    line = (
        "qemu-system-aarch64 -smp 12 -m 32M,slots=1,maxmem=1G -mem-path {} -device pc-dimm,memdev=d"
        " -object memory-backend-memfd,id=d,size=16M,hugetlb=on"
    )
    report = bench("start", "--runs", "1", "--", *line.format(HUGE).split())
    assert [huge_pages(case) for case in report["cases"][2:]] == [24] * 4


@pytest.mark.parametrize("spelling", ["ordinary", "4K"])
def test_ordinary_memory_has_no_warm_case(spelling):
    text = launcher(
        "bench", "start", "--size", "64M", "--page-size", spelling, "--runs", "1"
    ).stdout
    assert "cold" in text and "warm" not in text and "too noisy" in text
    assert "background" in text


@pytest.mark.parametrize("which", ["start", "memory"])
def test_ctrl_c_leaves_the_host_as_it_was(tmp_path, which):
    total, in_use = pool("nr"), pages_in_use()
    command = [LAUNCHER, "bench", which, "--size", f"{2 * pool('free') + 64}M", "--runs", "1000"]
    with subprocess.Popen(
        command, env={**os.environ, "TMPDIR": str(tmp_path)}, start_new_session=True
    ) as run:
        eventually(lambda: pool("nr") > total and pages_in_use() > in_use)
        os.killpg(run.pid, signal.SIGINT)
    assert (run.returncode, pool("nr"), pages_in_use(), os.listdir(tmp_path)) == (
        130,
        total,
        in_use,
        [],
    )


@pytest.mark.parametrize(
    "args, cause",
    [
        ([], "bench start"),
        (["start", "8G"], "say --size 8G"),
        (["start", "--size", "100T"], "too little free memory"),
        (["start", "--size", "100T", "--page-size", "4K"], "needs 100 TiB of ordinary memory"),
        (["start", "--page-size", "4M"], "no hugepages of 4 MiB"),
        (["start", QEMU, "-mem-path", "/no/such/folder"], "mem-path cannot be used"),
        (["start", "--page-size", "16K"], "or say 'ordinary'"),
        (["memory", "--page-size", "ordinary"], "measures hugepages; choose 2 MiB"),
        (["memory", "--size", "100T"], "no room"),
        (["memory", "--svg", "/no/such/folder/chart"], "cannot write the chart"),
    ],
)
def test_mistakes_name_their_cause(args, cause):
    result = launcher("bench", *args)
    assert result.returncode == 125 and cause in result.stderr


def test_memory_covers_the_node_and_the_workers():
    report = bench("memory", "--size", "64M", "--runs", "1")
    [pair] = report["pairs"]
    assert min(pair["zero_gib_per_s"], pair["triad_gb_per_s"], pair["latency_ns"]) > 0
    workers = [point["workers"] for point in report["scaling"]]
    assert (workers[0], workers[-1]) == (1, len(os.sched_getaffinity(0)))


def test_the_guest_benchmark_prints_its_table():
    table = subprocess.check_output(
        [
            sys.executable,
            PROJECT / "tools/guest_bench.py",
            LAUNCHER,
            "--accel",
            "tcg",
            "--mib",
            "512",
            "--runs",
            "1",
            "--vcpus",
            "1",
        ],
        text=True,
    )
    rows = [line.rsplit(maxsplit=2) for line in table.splitlines()[-4:]]
    assert [row[0] for row in rows] == ["unbound", "memory bound", "numa", "one-to-one"]
    assert all(float(row[2]) > 0 for row in rows)
