"""status, doctor, bench and plan, where neither the base page nor the machine is a PC's."""
import json
import subprocess
from pathlib import Path

import arm64
from arm_lab import KIB, MIB, guest
from harness import LAUNCHER


def counts(places):
    return {(place["page_size"], place["node"]): place["pages"] for place in places}


def test_status_counts_huge_and_ordinary_pages_and_finds_unnamed_vcpus(lab):
    size, base = lab.kernel.sizes[0], lab.kernel.base
    lab.set_pools({(size, 0): 32 * MIB // size})
    ordinary = "-object memory-backend-ram,id=o,size=32M,prealloc=on,policy=bind,host-nodes=1"
    lab.start(
        guest((size, 16 * MIB // size, "bind 0"), smp="2,sockets=2")
        + f" {ordinary} -numa node,memdev=o -m 48 -name debug-threads=off",
        "--pin 1,3",
    )
    assert lab.settled_masks() == []  # no thread is named
    report = lab.ask("status --json")
    (seen,) = report["guests"]
    memory = counts(seen["memory"])
    assert memory[size, 0] == lab.mapped()[size, 0] == 16 * MIB // size
    assert 32 * MIB <= memory[base, 1] * base < 48 * MIB  # the board's flash counts too
    assert [vcpu["cpus"] for vcpu in seen["vcpus"]] == [[1], [3]]
    pools = [
        {"node": node["node"], "page_size": pool["page_size"], "pages": pool["free"]}
        for node in report["nodes"]
        for pool in node["pools"]
    ]
    assert counts(pools) == {
        (each, node): lab.pools("free").get((each, node), 0)
        for each in lab.kernel.sizes
        for node in lab.nodes
    }


def test_doctor_finds_qemu_and_its_remedies_work(lab):
    def findings(check):
        everything = lab.ask("doctor --json")["findings"]
        return [finding for finding in everything if finding["check"] == check]

    (qemu,) = findings("qemu")
    assert qemu["level"] == "ok" and "qemu-system-aarch64 is QEMU" in qemu["message"]
    lab.sh(findings("pools")[0]["remedy"])
    assert sum(size * pages for (size, _), pages in lab.pools().items()) == 2048 * MIB

    other = next(size for size in lab.kernel.sizes if size != lab.kernel.default)
    lab.set_pools({(other, 0): 4})
    for check in ("pools", "mounts"):
        (warning,) = [finding for finding in findings(check) if finding["level"] != "ok"]
        lab.sh(warning["remedy"])
        assert {finding["level"] for finding in findings(check)} == {"ok"}
    assert lab.pools() == {(other, 0): 4, (other, 1): 4}
    assert int(lab.sh(f"stat -f -c %s /dev/hugepages-{other // KIB}kB")) == other


def test_bench_start_needs_no_command_line(lab):
    size = lab.kernel.sizes[0]
    report = lab.ask(f"bench start --json --runs 1 --size 16M --page-size {size // KIB}K")
    found = {
        case["name"]: sum(n for (each, _), n in counts(case["pages"]).items() if each == size)
        for case in report["cases"]
    }
    del found["floor"]
    cases = ("qemu-default", "qemu-tuned", "cold", "background", "warm")
    assert (found, lab.pools()) == (dict.fromkeys(cases, 16 * MIB // size), {})


def test_bench_knows_this_kernels_ordinary_pages(lab):
    base = lab.kernel.base
    for spelling in ("ordinary", f"{base // KIB}K"):
        status, said = lab.run(f"qemu-prealloc bench start --size 1T --page-size {spelling}")
        assert status == 125 and "needs 1 TiB of ordinary memory" in said
    status, said = lab.run(f"qemu-prealloc bench memory --page-size {base // KIB}K")
    assert status == 125 and f"{lab.kernel.sizes[-1] >> 30} GiB" in said


def test_bench_memory_covers_every_pair_of_nodes(lab):
    report = lab.ask("bench memory --json --runs 1 --size 4M --page-size 2M")
    pairs = [(pair["cpu_node"], pair["memory_node"]) for pair in report["pairs"]]
    assert pairs == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_plan_from_a_copy_of_sys_has_that_hosts_page_sizes(lab, tmp_path):
    """It is made outside the lab, so the planner's own kernel cannot give the answer."""
    files = (
        "cpu/online node/node*/cpulist node/node*/meminfo node/node*/vmstat node/node*/huge*/*/*"
    )
    for line in lab.sh(f"cd /sys/devices/system; grep . {files} 2>/dev/null || true").splitlines():
        name, _, text = line.partition(":")
        file = Path(tmp_path, "sys/devices/system", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as copy:
            print(text, file=copy)
    line = (
        "qemu-system-aarch64 -M virt -object memory-backend-ram,id=a,size=1G -numa node,memdev=a "
        "-object memory-backend-memfd,id=b,size=1G,hugetlb=on -numa node,memdev=b -m 2G"
    )
    # User-mode QEMU cannot follow the launcher's exec.
    emulator = ["qemu-aarch64", "-L", arm64.ROOT, "-E", f"QEMU_PREALLOC_LAUNCHER={LAUNCHER}"]
    planner = [*emulator, f"{LAUNCHER}-ctl", "plan", "--json", "--grow-pool"]
    plan = json.loads(subprocess.check_output([*planner, "--sysroot", tmp_path, *line.split()]))
    assert [each["page_size"] for each in plan["backends"]] == [lab.kernel.base, lab.kernel.default]


def test_the_unit_tests_that_ask_the_kernel(lab):
    assert "All tests passed" in lab.sh("unit-tests '[kernel]'")
