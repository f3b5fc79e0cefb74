"""QEMU must not be able to tell that the launcher ran before it."""
import os
import pty
import select
import signal
import subprocess
import time

import pytest
from harness import (
    LAUNCHER,
    eventually,
    fake_qemu,
    helpers,
    launcher,
    memory,
    open_files,
    pool,
    proc,
    stop_mid_fill,
)
from initramfs import QEMU

pytestmark = pytest.mark.main_job

BUSY = ["--pin", "one-to-one", "--threads", "2"]  # every part of the launcher has work to do


@pytest.mark.parametrize("kind", ["shared", "memfd"])
def test_pid_signals_masks_policy_and_descriptors_are_as_without_the_launcher(tmp_path, kind):
    source = tmp_path / "pause.cpp"
    source.write_text(
        '#include <unistd.h>\nint main() { write(1, "prealloc-context", 16); pause(); }'
    )
    subprocess.run(["c++", source, "-o", tmp_path / "pause"], check=True)

    def disturb():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.kill(os.getpid(), signal.SIGUSR1)
        os.umask(0o27)
        os.close(0)

    def observe(front, extra):
        with subprocess.Popen(
            [
                "numactl",
                "--interleave=0",
                "--physcpubind=1",
                *front,
                tmp_path / "pause",
                *memory(kind),
            ],
            preexec_fn=disturb,
            cwd=tmp_path,
            pass_fds=[extra],
            stdout=subprocess.PIPE,
        ) as process:
            process.stdout.read(16)
            pid = process.pid
            state = [
                line
                for line in proc(pid, "status").splitlines()
                if line.startswith(
                    (
                        "Name",
                        "SigP",
                        "Shd",
                        "SigB",
                        "SigI",
                        "Cpus",
                        "Mems",
                        "Umask",
                        "Threads",
                        "NoNew",
                    )
                )
            ]
            state += [proc(pid, name) for name in ("environ", "limits", f"task/{pid}/children")]
            state += [proc(pid, "numa_maps").split()[1], os.readlink(f"/proc/{pid}/cwd")]
            files = open_files(pid)
            process.kill()
        return state, files

    with open(source) as extra:
        plain, plain_files = observe([], extra.fileno())
        filled, filled_files = observe([LAUNCHER], extra.fileno())
        busy, _ = observe([LAUNCHER, *BUSY], extra.fileno())
    assert plain == filled == busy
    added = [name for fd, name in filled_files.items() if fd not in plain_files]
    assert len(added) == {"shared": 3, "memfd": 2}[kind]  # a monitor, its declaration, the file


def test_exit_statuses(tmp_path):
    (tmp_path / "text").write_text("")
    assert launcher(fake_qemu(tmp_path, "exit 42"), *memory()).returncode == 42
    assert launcher(QEMU, "-no-such-option").returncode == 1
    assert launcher(tmp_path / "text", *memory()).returncode == 126
    assert launcher("no-such-qemu", *memory()).returncode == 127


@pytest.mark.parametrize(
    "args, cause",
    [
        ([], "no QEMU command line"),
        (["--pni", "none", "true"], "unknown option --pni"),
        (["--prealloc", QEMU, "-m", "64"], f"--prealloc has taken '{QEMU}' for its value"),
        (["--pin", "nuam", "true"], "--pin: 'nuam' is not none, numa, one-to-one or a list"),
        (["--threads", "0", "true"], "from 1 to"),
        (["--hugepages", "2", "true"], "with a unit"),
        (["--report", "/no/such/folder/report", "true"], "cannot write the report"),
        (["plan", "--sysroot", "/no/such/folder", QEMU], "/no/such/folder/sys"),
    ],
)
def test_mistakes_name_their_cause(args, cause):
    result = launcher(*args)
    assert (result.returncode, result.stdout) == (125, "")
    assert cause in result.stderr


def test_questions_to_qemu_are_passed_on_in_silence():
    result = launcher(*BUSY, QEMU, *memory(), "-version")
    assert result.stdout.startswith("QEMU emulator version") and result.stderr == ""


def test_a_closed_stderr_pipe_does_not_stop_the_guest():
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert (
        subprocess.run([LAUNCHER, "true", *memory()], stderr=write_end, check=False).returncode == 0
    )
    os.close(write_end)


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        seen += os.read(terminal, 4096)
    return seen


def test_nographic_keeps_its_ctrl_a_monitor():
    terminal, theirs = pty.openpty()
    with subprocess.Popen(
        [LAUNCHER, *BUSY, QEMU, "-accel", "tcg", "-nographic", "-nic", "none", *memory("memfd")],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    ) as guest:
        try:
            read_until(terminal, b"SeaBIOS")
            os.write(terminal, b"\x01c")
            read_until(terminal, b"(qemu)")
            os.write(terminal, b"info chardev\n")
            read_until(terminal, b"qemu-prealloc: filename")
            os.write(terminal, b"\x01x")
            assert guest.wait(30) == 0
        finally:
            guest.kill()
    os.close(terminal)
    os.close(theirs)


def test_a_slow_fill_draws_bars_on_a_terminal():
    terminal, theirs = pty.openpty()
    command = [LAUNCHER, "--threads", "1", "true", *memory(mib=2 * pool("free"))]
    process = stop_mid_fill(lambda: subprocess.Popen(command, stderr=theirs))
    time.sleep(0.6)
    process.send_signal(signal.SIGCONT)
    screen = read_until(terminal, b"qemu-prealloc: filled")
    assert process.wait() == 0
    assert b"node 0   [" in screen and b"GiB/s" in screen and b"s left" in screen
    os.close(terminal)
    os.close(theirs)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_guest_runs_on_whatever_happens_to_the_companion(start, halting_bios, fate):
    guest = start(["-S", *halting_bios, *memory("memfd")], BUSY)
    [companion] = helpers("prealloc-compan")
    held = open_files(companion).values()
    assert all(name.startswith(("/dev/null", "socket:", "pipe:", "/sys/")) for name in held)
    os.kill(companion, fate)
    try:
        for command in ["cont", "stop"] * 200 + ["cont"]:
            guest.qmp(command)
        assert guest.qmp("query-status")["running"]
        assert proc(guest.pid, f"task/{guest.pid}/children") == ""
    finally:
        if fate == signal.SIGSTOP:
            os.kill(companion, signal.SIGCONT)
    guest.stop()
    eventually(helpers, [])


@pytest.mark.parametrize("more", [[], ["-nodefaults"]], ids=["defaults", "nodefaults"])
def test_a_monitor_object_is_used_only_where_it_takes_no_default_monitor_away(tmp_path, more):
    """QEMU 11.1 has such objects, and makes no monitor of its own once it is given one."""
    say_config = 'while [ "$1" != -readconfig ]; do shift; done; exec cat "$2"'
    qemu = fake_qemu(tmp_path, say_config, QEMU, mentions="prealloc-context monitor-qmp")
    config = launcher("--pin", "one-to-one", qemu, *memory(), *more).stdout
    assert ("[mon " in config, "monitor-qmp" in config) == (not more, bool(more)), config
