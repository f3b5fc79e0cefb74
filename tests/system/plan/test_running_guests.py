"""`plan` and `bench start` of a running guest that is no libvirt domain."""
import json
import os
import shutil
import subprocess

import pytest
from harness import HUGE, LAUNCHER, MIB, PAGE, launcher, memory, plan, proc, reserve_the_rest
from initramfs import QEMU
from surroundings import unprivileged

pytestmark = pytest.mark.main_job

NAME = f"running-{os.getpid()}"


def layout(planned):
    keys = ("size", "page_size", "prealloc", "share", "action", "method")
    return [[backend[key] for key in keys] for backend in planned["backends"]]


@pytest.mark.parametrize("options", [(), None], ids=["wrapped", "plain"])
@pytest.mark.parametrize("kind", ["shared", "memfd", "mem-path", "ram"])
def test_its_plan_is_that_of_the_line_that_started_it(start, kind, options):
    line = ["-S", "-name", NAME, *memory(kind)]
    expected = layout(plan(QEMU, *line))
    guest = start(line, options)
    assert layout(plan(NAME)) == layout(plan(guest.pid)) == expected
    headline = launcher("plan", guest.pid).stdout.splitlines()[0]
    unless = " if it were wrapped" if options is None else ""
    assert headline == f"{NAME} (PID {guest.pid}) would start cold{unless}, once it has stopped."


def test_its_own_pages_count_as_free(start):
    guest = start(["-S", *memory("memfd")])
    with reserve_the_rest():
        assert plan(QEMU, *memory("memfd"))["problems"] != []
        assert plan(guest.pid)["problems"] == []


def test_a_name_that_is_not_one_guests(start):
    for _ in range(2):
        start(["-S", "-m", 16, "-name", NAME], None)
    assert "2 running guests are called" in launcher("plan", NAME).stderr
    for word in ("nobody-at-all", os.getpid()):
        result = launcher("bench", "start", word)
        assert result.returncode == 125
        assert f"no running QEMU has the name or PID '{word}'" in result.stderr


@pytest.mark.parametrize("options", [(), None], ids=["wrapped", "plain"])
def test_bench_times_its_layout(start, options):
    guest = start(["-S", "-name", NAME, *memory("shared", 32)], options)
    result = launcher("bench", "start", NAME, "--runs", 1, "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["size"], report["page_size"]) == (32 * MIB, PAGE)
    assert {"as-written", "cold", "warm"} <= {case["name"] for case in report["cases"]}
    assert guest.qmp("query-status")["status"] == "prelaunch"


ALWAYS = 'prealloc = "always"\n'
HAS = "the wrapper that it has"


@pytest.mark.parametrize(
    "config, cold, background",
    [
        (ALWAYS, HAS, f"{HAS}, with background-fill = true"),
        (ALWAYS + "background-fill = true", f"{HAS}, with background-fill = false", HAS),
    ],
    ids=["cold", "background"],
)
def test_bench_advises_only_keys_that_a_wrapped_guest_lacks(
    start, tmp_path, config, cold, background
):
    (tmp_path / "config").write_text(config)
    guest = start(["-S", "-m", 64], ["--config", tmp_path / "config"])
    words = ["bench", "start", guest.pid, "--runs", 1, "--json"]
    result = launcher(*words, env={**os.environ, "QEMU_PREALLOC_CONFIG": tmp_path / "config"})
    cases = json.loads(result.stdout)["cases"]
    advice = {case["name"]: case["setting"] for case in cases if case["setting"]}
    assert advice == {"cold": cold, "background": background}


def test_bench_advises_options_for_a_plain_guest_and_sees_that_we_are_off(start, tmp_path):
    (tmp_path / "config").write_text("enabled = false")
    words = ["bench", "start", start(["-S", "-m", 64], None).pid, "--runs", 1, "--json"]
    result = launcher(*words, env={**os.environ, "QEMU_PREALLOC_CONFIG": tmp_path / "config"})
    advice = {case["name"]: case["setting"] for case in json.loads(result.stdout)["cases"]}
    assert advice["as-written"] == "no change"
    assert advice["background"].endswith(
        "its line, with enabled = true and --prealloc always and --background-fill"
    )


def test_root_touches_no_path_and_runs_no_program_of_another_users_line(confine, public):
    program = public / QEMU
    program.symlink_to(shutil.which(QEMU))
    (public / "their-pages").symlink_to(HUGE)
    place = unprivileged(public)
    place.prefix += ["sh", "-c", f'shift; exec {program} "$@"', "sh"]
    guest = confine(place, ["-S", *memory("shared", 16, path=public / "their-pages")], None)
    assert guest.has_started(), guest.stderr()
    assert proc(guest.pid, "cmdline").startswith(str(program))
    log = public / "calls"
    tracer = ["strace", "-f", "-o", log, "-s", 200, "--trace=%file"]
    for words in (["plan", guest.pid], ["doctor"], ["bench", "start", "--runs", 1, guest.pid]):
        result = subprocess.run(list(map(str, [*tracer, LAUNCHER, *words])), capture_output=True)
        assert result.stdout, result.stderr
        calls = [call for call in log.read_text().splitlines() if "readlink" not in call]
        assert [call for call in calls if str(public) in call] == []
    assert plan(guest.pid)["backends"][0]["page_size"] == PAGE
