"""A shared file on hugetlbfs is filled before QEMU starts."""
import json
import os
import resource
import subprocess

import initramfs
import pytest
from harness import (
    HUGE,
    LAUNCHER,
    MIB,
    SAY_FILLED_KIB,
    eventually,
    fake_qemu,
    huge_mappings,
    launcher,
    mapped_pages,
    memory,
    pages_in_use,
    plan,
    proc,
)


pytestmark = pytest.mark.main_job


@pytest.mark.parametrize("daemonize", [[], ["-daemonize"]], ids=["foreground", "daemonize"])
@pytest.mark.parametrize("kind", ["shared", "file"])
def test_linux_boots_on_pages_that_are_used_once(start, tmp_path, kind, daemonize):
    with open(tmp_path / "initrd", "wb") as initrd:
        initramfs.write(initrd, "echo booted-$((6 * 7)); sleep 600")
    before = pages_in_use()
    guest = start(
        [
            *memory(kind, 256),
            *daemonize,
            "-kernel",
            initramfs.KERNEL,
            "-initrd",
            initrd.name,
            "-append",
            initramfs.KERNEL_ARGUMENTS,
            "-serial",
            f"file:{tmp_path}/console",
        ],
        ["--pin", "one-to-one"],
    )
    eventually(lambda: b"booted-42" in (tmp_path / "console").read_bytes(), seconds=90)
    assert pages_in_use() - before == mapped_pages(guest.pid) == 128
    assert len(guest.masks()[0]) == 1


def test_pages_are_there_before_qemu_is(tmp_path):
    witness = fake_qemu(tmp_path, "stat -L -c '%b %h' /proc/self/fd/3")
    assert launcher(witness, *memory()).stdout == f"{64 * MIB // 512} 0\n"


def test_a_directorys_file_is_made_there(start):
    assert f"file={HUGE}/" in huge_mappings(start(["-S", *memory()]).pid)[0]


def test_run_does_what_plan_says_and_reports_it(tmp_path):
    args = ["--pin", "one-to-one", fake_qemu(tmp_path, 'printf "%s\\n" "$0" "$@"'), *memory()]
    planned = plan(*args)
    result = launcher("--report", tmp_path / "report", *args)
    report = json.loads((tmp_path / "report").read_text())
    assert result.stdout.splitlines() == planned["argv"]
    assert {key: report[key] for key in planned} == planned
    assert report["placement"] == [{"id": "m", "node": 0, "pages": 32}]
    assert report["timings_ms"]["fill"] > 0
    assert len(result.stderr.splitlines()) == 1


def test_without_the_handover_qemu_makes_its_own_file(start):
    guest = start(["-S", *memory("file", more="")], ["--no-handover"])
    assert "qemu_back_mem" in huge_mappings(guest.pid)[0]
    assert mapped_pages(guest.pid) == 32
    assert guest.qmp("query-memdev")[0]["share"] is False


def test_a_qemu_that_preallocates_itself_gets_a_thread_per_cpu(start):
    guest = start(["-S", "-m", "128", "-mem-prealloc"], ["--no-handover"])
    threads = guest.qmp("qom-get", path="/objects/pc.ram", property="prealloc-threads")
    assert threads == len(os.sched_getaffinity(0))
    assert guest.qmp("query-memdev")[0]["prealloc"] is True


def test_a_qemu_that_lacks_a_property_is_not_given_it(tmp_path):
    old = tmp_path / "qemu-system-old"
    old.write_text('#!/bin/sh\ncase "$2" in *,help) echo host-nodes;; *) echo "$@";; esac\n')
    old.chmod(0o755)
    assert launcher(old, *memory("ram")).stdout.split() == memory("ram")


def test_an_unprivileged_user_gets_the_handover(start):
    guest = start(
        ["-S", *memory()],
        ["--pin", "one-to-one"],
        prefix=[
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
        ],
    )
    assert "mem-path=/proc/self/fd/" in proc(guest.pid, "cmdline")
    assert len(guest.stderr().splitlines()) == 1


def test_the_original_line_runs_if_the_file_cannot_be_made(tmp_path, mount):
    args = memory(path=mount("ro"))
    result = launcher(fake_qemu(tmp_path, 'echo "$@"'), *args)
    assert result.stdout.split() == args
    assert "Read-only file system" in result.stderr


def test_the_original_line_runs_without_proc(tmp_path):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    result = subprocess.run(
        [*hidden, LAUNCHER, fake_qemu(tmp_path, 'echo "$@"'), *memory()],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.split() == memory()


@pytest.mark.parametrize("kind", ["shared", "memfd"])
def test_many_dimms_start_under_a_tight_limit_on_open_files(start, kind):
    args = ["-S", "-m", "64,slots=32,maxmem=4G"]
    for n in range(24):
        args += [
            "-object",
            memory(kind, 2)[3].replace("id=m", f"id=d{n}"),
            "-device",
            f"pc-dimm,memdev=d{n}",
        ]
    assert mapped_pages(start(args).pid) == 24
    tight = start(args, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (56, 56)))
    assert mapped_pages(tight.pid) == 24


def test_there_is_no_cap_on_workers_and_few_threads_are_enough(tmp_path, public):
    trace = tmp_path / "trace"
    subprocess.run(
        [
            "strace",
            "-f",
            "-qq",
            "-e",
            "sched_setaffinity",
            "-o",
            trace,
            LAUNCHER,
            "--threads",
            "300",
            "--grow-pool",
            "true",
            *memory(mib=4800),
        ],
        check=True,
    )
    bound = {
        line.split()[0] for line in trace.read_text().splitlines() if "sched_setaffinity(" in line
    }
    assert len(bound) == 300

    limited = subprocess.run(
        [
            "prlimit",
            "--nproc=3",
            "setpriv",
            "--reuid=61234",
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
            LAUNCHER,
            "--threads",
            "16",
            fake_qemu(public, SAY_FILLED_KIB),
            *memory(mib=256),
        ],
        capture_output=True,
        text=True,
        check=False,
    )
    assert limited.stdout == f"{256 << 10}\n", limited.stderr


def test_a_start_script_is_never_run_to_be_asked_about_itself(tmp_path):
    script = tmp_path / "vm.sh"
    script.write_text(f"#!/bin/sh\necho ran >>{tmp_path}/runs\n")
    script.chmod(0o755)
    assert "prealloc-threads" in " ".join(plan(script, *memory("ram"))["argv"])
    launcher(script, *memory("ram"))
    assert (tmp_path / "runs").read_text() == "ran\n"
    for args in (
        ["-mem-path", HUGE],
        ["-m", "64", "-mem-path", HUGE],
        ["-M", "pc", "-mem-path", HUGE],
    ):
        assert plan(script, *args)["argv"] == [str(script), *args]
