"""Each field that the release prints is printed today in the same place, with the same type."""
import json
import os

import pytest
from harness import eventually, memory, pool
from initramfs import QEMU
from release import NEW, OLD, run


def fields(value, path=""):
    """The set of (path, type). All items of a list have one path."""
    found = {(path, type(value).__name__)}
    if isinstance(value, dict):
        for key, item in value.items():
            found |= fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            found |= fields(item, f"{path}[]")
    return found


def assert_kept(print_json, *must_have):
    """`must_have` are paths that show that the release's lists were not empty."""
    old, new = (json.loads(print_json(program)) for program in (OLD, NEW))
    assert set(must_have) <= {path for path, _ in fields(old)}
    assert sorted(fields(old) - fields(new)) == []
    assert new["format"] == old["format"]


@pytest.mark.parametrize(
    "options, must_have",
    [
        (["--grow-pool", "--pin", "0"], [".growth[].pages", ".vcpus[].cpus[]", ".files[].fd"]),
        (["--grow-pool"], [".backends[].shares[].cpus[]", ".backends[].host_nodes[]"]),
        ([], [".problems[]"]),
        (["env"], [".warnings[]"]),
    ],
)
def test_plan(options, must_have):
    line = memory(mib=2 * pool("free") + 2, more="prealloc=on,host-nodes=0,policy=bind")
    assert_kept(lambda each: run(each, "plan", "--json", *options, QEMU, *line).stdout, *must_have)


@pytest.mark.parametrize("how", ["cold", "warm", "grown"])
def test_report(serve, start, tmp_path, how):
    def report(program):
        options, line = ["--pin", "numa"], memory()
        if how == "warm":
            options = serve(program).options
            assert run(program, "warm", *options, QEMU, *line).returncode == 0
        if how == "grown":
            options, line = ["--grow-pool"], memory(mib=2 * free + 2)
        start(program, ["-S", *line], [*options, "--report", tmp_path / "report"]).stop()
        eventually(lambda: (pool("nr"), pool("free")), (total, free))
        return (tmp_path / "report").read_text()

    total, free = pool("nr"), pool("free")
    assert_kept(report, ".placement[].node", ".timings_ms.fill")


def test_status(serve, start):
    options = serve(OLD).options
    run(OLD, "warm", *options, "--size", "4M")
    guest = start(OLD, ["-S", "-name", "g,debug-threads=on", "-smp", "2", *memory()])
    for thread in guest.vcpu_threads():
        os.sched_setaffinity(thread, {min(os.sched_getaffinity(0))})
    assert_kept(
        lambda each: run(each, "status", "--json", "--sample", "0.05", *options, guest.pid).stdout,
        ".guests[].vcpus[].thread",
        ".guests[].memory[].pages",
        ".stock[].shares[].pages",
        ".findings[].kind",
    )

    def metrics(program):
        lines = run(program, "status", "--prometheus", *options, guest.pid).stdout.splitlines()
        return {line for line in lines if line.startswith("# TYPE")}

    assert set() < metrics(OLD) <= metrics(NEW)


def test_doctor():
    assert_kept(lambda each: run(each, "doctor", "--json").stdout, ".findings[].remedy")

    def checks(program):
        findings = json.loads(run(program, "doctor", "--json").stdout)["findings"]
        return {finding["check"] for finding in findings}

    assert checks(OLD) <= checks(NEW)


@pytest.mark.parametrize("words", [["start", "--pass-through", "--with=--no-handover"], ["memory"]])
def test_bench(words):
    assert_kept(
        lambda each: run(each, "bench", *words, "--json", "--size", "16M", "--runs", "2").stdout
    )
