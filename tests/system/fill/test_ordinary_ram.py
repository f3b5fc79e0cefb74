"""RAM that is filled though its line does not ask, and the pages that it gets."""
import json
import re
from pathlib import Path

import pytest
from companions import BACKGROUND, catch_holding, fill_status, kib
from harness import MIB, eventually, launcher, memory, pages_in_use, plan, proc, resident_bytes
from initramfs import QEMU
from make_sysroot import make_sysroot, write
from prometheus_client.parser import text_string_to_metric_families
from remedies import launchers
from surroundings import Cgroup


pytestmark = pytest.mark.main_job

LOCKED = ["-overcommit", "mem-lock=on"]
ALWAYS = ["--prealloc", "always"]
THP = "sys/kernel/mm/transparent_hugepage"


def started(start, tmp_path, line, options=()):
    guest = start(["-S", *line], [*options, "--report", tmp_path / "report"])
    return guest, json.loads((tmp_path / "report").read_text())["backends"][0]


@pytest.mark.parametrize("more", ["", "prealloc=off", "reserve=off"])
@pytest.mark.parametrize("why", [(LOCKED, []), ([], ALWAYS)], ids=["locked", "always"])
def test_it_is_filled_in_place(start, tmp_path, more, why):
    guest, backend = started(start, tmp_path, [*memory("ram", 96, more), *why[0]], why[1])
    assert (backend["action"], backend["method"]) == ("fill", "in-place")
    assert resident_bytes(guest.pid, 96 * MIB) == 96 * MIB


@pytest.mark.parametrize("kind", ["shared", "file", "memfd"])
def test_always_fills_hugepages_too_and_auto_does_not(start, kind):
    line = ["-S", *memory(kind, more="prealloc=off")]
    before = pages_in_use()
    start(line, ["--prealloc", "auto"])
    assert pages_in_use() == before
    start(line, ALWAYS)
    assert pages_in_use() == before + 32


def test_always_fills_the_ram_that_m_implies_in_the_background(start):
    guest = start(["-S", "-m", "96"], [*ALWAYS, *BACKGROUND])
    eventually(lambda: fill_status(guest.pid)[0]["state"], "full")
    assert resident_bytes(guest.pid, 96 * MIB) == 96 * MIB


def test_always_spares_a_host_that_is_too_small(start):
    gib = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) * 2 >> 20
    guest = start(["-S", *memory("ram", gib << 10, "reserve=off")], ALWAYS)
    assert "always is not applied" in guest.stderr()
    assert launchers("ordinary_memory_short", guest.stderr()) == ()
    assert kib(guest.pid, "VmRSS") < 1 << 20
    assert "is not applied" not in start(["-S", "-m", "96"], ALWAYS).stderr()


@pytest.mark.parametrize("together", [True, False], ids=["at once", "in mid-fill"])
def test_always_does_not_count_on_what_a_neighbour_is_filling(confine, together):
    with Cgroup("memory", 2100 * MIB) as limited:
        guests = []

        def spawn():
            guests.append(confine(limited.place, ["-S", "-m", "1G"], ALWAYS))
            return guests[-1]

        try:
            first = spawn() if together else catch_holding(spawn)
            second = spawn()
            assert second.has_started(), second.stderr()
            if not together:
                first.companion.finish()
            assert first.has_started(), first.stderr()
            assert sorted(kib(each.pid, "VmRSS") >> 20 for each in (first, second)) == [0, 1]
        finally:
            for guest in guests:
                guest.stop()


def test_a_vfio_guest_is_filled_despite_prealloc_off_and_qemu_does_it_if_we_may_not():
    line = [QEMU, *memory("ram", more="prealloc=off"), "-device", "vfio-pci,host=81:00.0"]
    assert plan(*line)["backends"][0]["method"] == "in-place"
    delegated = plan("--no-handover", *line)
    assert delegated["backends"][0]["action"] == "delegate"
    assert re.search("prealloc=on", "".join(delegated["argv"]))


def transparent_bytes(pid, size):
    mappings = re.split(r"^(?=\w+-\w+ )", proc(pid, "smaps"), flags=re.M)
    [ram] = [each for each in mappings if re.search(rf"^Size: +{size >> 10} kB", each, re.M)]
    return sum(map(int, re.findall(r"^(?:AnonHugePages|ShmemPmdMapped): +(\d+)", ram, re.M))) << 10


@pytest.mark.parametrize("backend", ["ram", "memfd"])
def test_the_share_in_transparent_huge_pages_is_told(start, tmp_path, backend):
    line = ["-m", "512", "-object", f"memory-backend-{backend},id=m,size=512M,prealloc=on"]
    line += ["-machine", "memory-backend=m"]
    guest, _ = started(start, tmp_path, line)
    huge = transparent_bytes(guest.pid, 512 * MIB)
    assert huge >= transparent_bytes(start(["-S", *line], None).pid, 512 * MIB)
    assert json.loads((tmp_path / "report").read_text())["transparent_huge_pages"] == [
        {"id": "m", "transparent_huge_bytes": huge, "share": huge / (512 * MIB)}
    ]

    def status(*options):
        return launcher("status", "--sample", "0.01", *options, guest.pid).stdout

    # QEMU's own heap is counted too.
    [entry] = json.loads(status("--json"))["guests"][0]["memory"]
    assert huge <= entry["transparent_huge_bytes"] <= huge + 32 * MIB
    families = {each.name: each for each in text_string_to_metric_families(status("--prometheus"))}
    [sample] = families["qemu_prealloc_guest_transparent_huge_bytes"].samples
    assert huge <= sample.value <= huge + 32 * MIB
    share = int(re.search(r"ordinary RAM on node 0, (\d+)% in transparent huge", status())[1])
    assert abs(share - 100 * huge / (512 * MIB)) < 10


@pytest.fixture
def host(tmp_path):
    make_sysroot(tmp_path, 2, 4, 1, 0)
    return tmp_path


def warnings(host, *words):
    planned = plan("--sysroot", host, *words)
    return "\n".join(planned["warnings"] + planned["problems"])


@pytest.mark.parametrize(
    "backend, file, off, on",
    [
        ("ram", "enabled", "always madvise [never]", "madvise"),
        ("ram", "hugepages-2048kB/enabled", "always inherit madvise [never]", "madvise"),
        ("memfd", "enabled", "always madvise [never]", "madvise"),
        ("memfd", "shmem_enabled", "always within_size advise never [deny] force", "never"),
    ],
)
def test_a_large_guest_on_small_pages_is_told_the_command(host, backend, file, off, on):
    def line(size):
        source = f"memory-backend-{backend},id=m,size={size}"
        return [QEMU, "-m", size, "-object", source, "-machine", "memory-backend=m", *LOCKED]

    write(host, f"{THP}/hpage_pmd_size", 2 * MIB)
    write(host, f"{THP}/enabled", "[always] madvise never")
    write(host, f"{THP}/{file}", off)
    said = warnings(host, *line("256G"))
    assert launchers("small_pages", said) == (f"echo {on} > /{THP}/{file}",) and "times" in said
    assert warnings(host, *line("1G")) == ""
    write(host, f"{THP}/{file}", f"[{on}]")
    assert warnings(host, *line("256G")) == ""


def test_a_private_memfd_is_not_told_a_setting_that_would_not_help(host, start):
    def line(size):
        source = f"memory-backend-memfd,id=m,size={size},share=off,prealloc=on"
        return ["-m", size, "-object", source, "-machine", "memory-backend=m"]

    assert transparent_bytes(start(["-S", *line("96M")], None).pid, 96 * MIB) == 0
    said = warnings(host, QEMU, *line("256G"))
    assert launchers("private_memfd", said) == () and "echo" not in said


@pytest.mark.parametrize(
    "more, options, action", [("prealloc=on", [], "delegate"), ("", ALWAYS, "leave")]
)
def test_ram_over_a_limit_is_left_to_qemu_and_the_limit_that_is_named_will_do(
    confine, more, options, action
):
    line = memory("ram", 512, more)
    with Cgroup("memory", 300 * MIB) as limited:
        planned = plan(*options, QEMU, *line, preexec_fn=limited.place.enter)
        assert planned["backends"][0]["action"] == action and line[3] in planned["argv"]
        [warning] = planned["warnings"]
        _, size, file = launchers("memory_limit_short", warning)
        assert Path(file) == limited.limit_file and 512 + 64 < int(size) // MIB < 512 + 256
        limited.set_limit(size)
        guest = confine(limited.place, ["-S", *line], options)
        try:
            assert guest.has_started() and guest.warnings() == [], guest.stderr()
            assert resident_bytes(guest.pid, 512 * MIB) == 512 * MIB
        finally:
            guest.stop()
