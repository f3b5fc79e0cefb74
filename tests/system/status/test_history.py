"""Each start's record, in a journal of the test's own."""
import contextlib
import gzip
import json
import os
import re
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from harness import LAUNCHER, MIB, PROJECT, eventually, fake_qemu, memory, open_files, pool
from initramfs import QEMU
from journal import Journal
from prometheus_client.parser import text_string_to_metric_families
from surroundings import Place, denying, unprivileged

pytestmark = pytest.mark.main_job

PROMTOOL = PROJECT / "build/promtool"
ALERTS = PROJECT / "tools/packaging/alerts.yml"
MESSAGE_ID = "MESSAGE_ID=7c1d4be0a6f24f0c9a35e8d27b90c641"


@pytest.fixture
def no_journal():
    with contextlib.closing(Journal()) as made:
        yield made


@pytest.fixture
def journal(no_journal):
    no_journal.start()
    return no_journal


def too_large():
    return memory(mib=2 * pool("nr") + 2)


def test_each_kind_of_start_leaves_one_record(journal, start, spawn, serve, tmp_path):
    def begin(name, args, options=(), how=start):
        return how(["-S", "-name", name, *args], options, prefix=journal.prefix)

    (tmp_path / "off").write_text("enabled = false\n")
    service, since = serve(), int(time.time())
    service.warm(*memory())
    guests = [
        begin("warm", memory(), service.options),
        begin("cold", memory("memfd")),
        begin("background", memory(), ["--background-fill"]),
        begin("ordinary", memory("ram")),
        begin("idle", ["-m", "32"]),
        begin("off", memory(), ["--config", tmp_path / "off"]),
        begin("refused", too_large(), how=spawn),
    ]
    assert not guests[-1].has_started()
    timed = [True] * 4 + [False] * 3
    eventually(lambda: sum(s["ready_ms"] is not None for s in journal.starts()), 4)
    starts = sorted(journal.starts(), key=lambda each: each["pid"])
    assert [s["ready_ms"] is not None for s in starts] == timed
    assert [(s["guest"], s["kind"], s["fallback"], s["size"] // MIB) for s in starts] == [
        ("warm", "warm", False, 64),
        ("cold", "cold", False, 64),
        ("background", "background", False, 64),
        ("ordinary", "cold", False, 64),
        ("idle", "unchanged", False, 32),
        ("off", "unchanged", False, 64),
        ("refused", "refused", False, 2 * pool("nr") + 2),
    ]
    assert [(s["pid"], s["user"]) for s in starts] == [(guest.pid, "root") for guest in guests]
    assert all(
        since <= datetime.fromisoformat(s["time"]).timestamp() <= time.time() for s in starts
    )
    assert guests[-1].stderr() == f"qemu-prealloc: {starts[-1]['reason']}\n"
    phases = starts[1]["phase_seconds"]
    assert {"plan", "fill", "qemu"} <= set(phases)
    assert 0 < starts[1]["seconds"] < starts[1]["ready_ms"] / 1000 >= sum(phases.values())
    assert len(journal.run("journalctl", "-qo", "cat", MESSAGE_ID).stdout.splitlines()) == 7
    assert [s["guest"] for s in journal.starts("--last", "2")] == ["off", "refused"]
    text = journal.launcher("history", "cold").stdout.decode()
    assert re.fullmatch(
        r"TIME .*\n\S+ \S+ +cold +root +64 MiB +cold +[\d.]+ +[\d.]+ +plan .*\n", text
    )


@pytest.mark.parametrize(
    "line, options",
    [
        (memory("ram"), []),
        (memory("shared"), []),
        (memory("memfd"), ["--no-handover"]),
        (memory("file"), ["--background-fill"]),
        (["-m", "32"], ["--pin", "1"]),
        ([*memory("ram"), "-daemonize"], []),
    ],
    ids=["in-place", "handed-over", "delegated", "background", "pinned", "daemon"],
)
def test_a_start_is_timed_until_qemu_answers(journal, spawn, tmp_path, line, options):
    """QEMU waits at a FIFO, as it would for a slow device. No speed is asserted."""
    os.mkfifo(tmp_path / "gate")
    gate, report = ["-fw_cfg", f"name=opt/gate,file={tmp_path}/gate"], tmp_path / "report"
    before = time.monotonic()
    guest = spawn(
        ["-S", "-name", "g", *line, *gate], [*options, "--report", report], journal.prefix
    )
    with open(tmp_path / "gate", "w") as writer:
        assert [s["ready_ms"] for s in journal.starts()] == [None]
        assert b"not timed" in journal.launcher("history").stdout
        time.sleep(0.5)
        writer.write("go")
    assert guest.has_started()
    eventually(lambda: journal.starts()[0]["ready_ms"] is not None)
    [start] = journal.starts()
    assert 500 <= start["ready_ms"] <= (time.monotonic() - before) * 1000
    assert start["phase_seconds"]["qemu"] >= 0.5
    assert json.loads(report.read_text())["ready_ms"] == start["ready_ms"]
    shown = journal.launcher("status", "--json", "--sample", "0.01", "g").stdout
    assert json.loads(shown)["guests"][0]["start"] == start
    assert metrics(journal)["last_start_ready_seconds", "g", start["kind"]] == pytest.approx(
        start["ready_ms"] / 1000
    )


def test_fallbacks_are_told_apart_and_warnings_are_kept(journal, tmp_path):
    (tmp_path / "broken").write_text("pni = 1\n")
    journal.launcher(
        "true", *memory(), env={**os.environ, "QEMU_PREALLOC_CONFIG": tmp_path / "broken"}
    )
    journal.launcher("true", "-object", "memory-backend-ram,id=m,size=lots")
    journal.launcher("true", *memory(), preexec_fn=denying("EPERM", "ftruncate").enter)
    said = journal.launcher("true", *memory("file", path=f"{tmp_path}/hugepages")).stderr.decode()
    *fallbacks, warned = journal.starts()
    assert [(s["kind"], s["fallback"]) for s in fallbacks] == [("unchanged", True)] * 3
    for start, cause in zip(
        fallbacks, ["broken:1: pni", "cannot read its command", "not permitted"]
    ):
        assert cause in start["reason"]
    [warning] = warned["warnings"]
    assert not warned["fallback"] and f"qemu-prealloc: {warning}\n" in said


def test_probes_plans_benchmarks_and_slips_leave_no_record(journal):
    for args in (
        [QEMU, "-version"],
        ["true", "-S", "-machine", "none,accel=kvm:tcg"],
        ["plan", QEMU, *memory()],
        ["stauts"],
    ):
        journal.launcher(*args)
    bench = journal.launcher("bench", "start", "--size", "16M", "--runs", "1")
    assert bench.returncode == 0, bench.stderr
    assert journal.starts() == []


def test_a_qemu_that_cannot_be_run_is_one_refusal(journal, tmp_path):
    (tmp_path / "qemu-system-bad").write_text("#!/no/such/interpreter\n")
    (tmp_path / "qemu-system-bad").chmod(0o755)
    for name in ("qemu-system-absent", "qemu-system-bad"):
        assert journal.launcher(tmp_path / name, "-name", name, *memory()).returncode == 127
    assert [(s["guest"], s["kind"]) for s in journal.starts()] == [
        ("qemu-system-absent", "refused"),
        ("qemu-system-bad", "refused"),
    ]


@pytest.mark.parametrize(
    "name",
    [b"-a 'b' \"c\" + *", b"a\nQEMU_PREALLOC_KIND=warm\x1b[2J\xff", b"x" * 100_000],
    ids=["words", "controls", "long"],
)
def test_a_name_stays_text(journal, name):
    for each in (name, b"other"):
        journal.launcher("true", "-m", "32", "-name", b"guest=" + each)
    [start] = journal.starts("--", name)
    assert start["kind"] == "unchanged"
    assert start["guest"] == name[:2048].replace(b"\xff", "\ufffdff".encode()).decode()
    text = journal.launcher("history", "--", name).stdout.decode()
    assert "\x1b" not in text and len(text.splitlines()) == 3


def test_a_full_socket_delays_no_start_and_qemu_gets_no_descriptor(no_journal, start):
    def files():
        guest = start(["-S", *memory()], prefix=no_journal.prefix)
        # QEMU has the companion's monitor open until the companion, having sent the record, hangs
        # up. That may be before or after QEMU answers us.
        eventually(guest.has_lost_its_companion)
        return sorted(re.sub(r"\d+", "", name) for name in open_files(guest.pid).values())

    without = files()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(no_journal.socket))
        assert files() == without and b"QEMU_PREALLOC_KIND" in listener.recv(1 << 16)
        with contextlib.ExitStack() as senders:

            def fits():  # a new sender each time, so that the listener's queue is the limit
                sender = senders.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                sender.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    return sender.sendto(b"x", str(no_journal.socket))
                return False

            while fits():
                senders.close()
            assert files() == without
    assert files() == without  # nobody listens now


@pytest.mark.parametrize(
    "calls, args, records",
    [
        (["socket"], memory(), 0),
        (["sendto"], memory(), 0),
        (["socket", "sendto", "fork"], ["-m", "32"], 0),
        (["reboot"], memory(), 1),
    ],
)
def test_a_seccomp_filter_costs_at_most_the_record(journal, tmp_path, calls, args, records):
    program = fake_qemu(tmp_path, "exit 42")
    result = journal.launcher(program, *args, preexec_fn=denying("kill", *calls).enter)
    assert (result.returncode, len(journal.starts())) == (42, records)


def metrics(journal, *args):
    text = journal.launcher("status", "--prometheus", "--sample", "0.01", *args).stdout
    subprocess.run([PROMTOOL, "check", "metrics"], input=text, check=True)
    return {
        (
            s.name.removeprefix("qemu_prealloc_"),
            s.labels.get("guest"),
            s.labels.get("kind"),
        ): s.value
        for family in text_string_to_metric_families(text.decode())
        for s in family.samples
    }


def test_records_say_whose_they_are_and_only_trusted_ones_reach_the_metrics(journal, public):
    user = unprivileged(public)
    journal.launcher("true", "-name", "db", *too_large())
    journal.run(*user.prefix, user.launcher, "true", "-name", "db")
    for fields in ("KIND=lukewarm\nQEMU_PREALLOC_USEC=1", "KIND=cold\nQEMU_PREALLOC_USEC=x"):
        journal.run("logger", "--journald", input=f"{MESSAGE_ID}\nQEMU_PREALLOC_{fields}".encode())
    uid = user.prefix[1].partition("=")[2]
    assert [(s["user"], s["kind"]) for s in journal.starts()] == [
        ("root", "refused"),
        (uid, "unchanged"),
    ]
    assert [s["user"] for s in journal.starts("--user", "root")] == ["root"]
    assert [key[2] for key in metrics(journal) if key[0] == "last_start_seconds"] == ["refused"]


def test_the_metrics_have_all_that_the_alerts_ask_for(journal, serve, spawn, tmp_path):
    assert spawn(["-S", "-name", "timed", *memory()], [], journal.prefix).has_started()
    eventually(lambda: journal.starts()[0]["ready_ms"] is not None)
    broken = tmp_path / "broken"
    broken.write_text("pni = 1\n")
    for args in (too_large(), too_large(), memory()):
        journal.launcher("true", "-name", "db", *args)
    journal.launcher("true", "-name", "web", env={**os.environ, "QEMU_PREALLOC_CONFIG": broken})
    last_of_db = journal.starts("db")[-1]
    good, bad = metrics(journal, *serve().options), metrics(journal, "--config", broken)
    assert good["last_start_seconds", "db", "cold"] == last_of_db["seconds"]
    for name, of_db, of_web in [
        ("recent_refusals", 2, 0),
        ("recent_fallbacks", 0, 1),
        ("last_start_fallback", 0, 1),
    ]:
        assert (good[name, "db", None], good[name, "web", None]) == (of_db, of_web)
    for name in ("service_up", "configuration_valid"):
        assert (good[name, None, None], bad[name, None, None]) == (1, 0)
    assert good["history_readable", None, None] == 1
    assert set(re.findall(r"qemu_prealloc_(\w+)", ALERTS.read_text())) <= {key[0] for key in good}


def test_the_alerts_pass_promtool():
    cases = PROJECT / "tests/data/alerts_test.yml"
    subprocess.run([PROMTOOL, "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run([PROMTOOL, "test", "rules", cases], check=True)
    assert all(
        name in cases.read_text() for name in re.findall(r"alert: (\w+)", ALERTS.read_text())
    )


def wrapped(journal, guests):
    status = json.loads(journal.launcher("status", "--json", "--sample", "0.01").stdout)
    by_pid = {guest["pid"]: guest for guest in status["guests"]}
    return [by_pid[guest.pid]["wrapped"] for guest in guests]


def test_status_tells_wrapped_from_plain_even_if_nothing_was_changed(journal, start):
    line, prefix = ["-S", "-m", "32", "-name", "twin"], journal.prefix
    guests = [
        start(line, prefix=prefix),
        start(line, None, prefix),
        start([*line, "-daemonize"], None, prefix),
        start([*line, "-daemonize"], prefix=prefix),
    ]
    assert [s["kind"] for s in journal.starts()] == ["unchanged"] * 2
    assert wrapped(journal, guests) == [True, False, False, True]
    for guest, word, value in ((guests[0], b"wrapped: unchanged", 1), (guests[1], b"plain:", 0)):
        assert word in journal.launcher("status", "--sample", "0.01", str(guest.pid)).stdout
        assert metrics(journal, str(guest.pid))["guest_wrapped", "twin", None] == value


def test_without_a_record_status_goes_by_traces_and_does_not_guess(no_journal, start, tmp_path):
    (tmp_path / QEMU).symlink_to(LAUNCHER)
    through_link = Place(["sh", "-c", f'shift; exec {tmp_path / QEMU} "$@"', "sh"])
    guests = [
        start(["-S", *memory("memfd")]),
        start(["-S", "-m", "32"], None, through_link.prefix),
        start(["-S", "-m", "32"]),
    ]
    assert wrapped(no_journal, guests) == [True, True, None]
    assert metrics(no_journal)["history_readable", None, None] == 0
    no_journal.start()  # too late for these guests
    assert wrapped(no_journal, guests) == [True, True, None]


def assert_one_line(result, *words):
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (125, b"", 1)
    assert all(word.encode() in result.stderr for word in words), result.stderr


def test_no_journal_and_no_permission_get_one_line_whose_remedy_works(no_journal, public):
    journal, user = no_journal, unprivileged(public)
    assert_one_line(journal.launcher("history"), "keeps no journal", "run systemd-journald")
    journal.start()
    # As systemd-tmpfiles does at boot.
    journal.run("sh", "-c", "chgrp -R systemd-journal /run/log/journal; chmod -R g+rX /run/log")
    assert_one_line(journal.run(*user.prefix, user.launcher, "history"), "group systemd-journal")
    member = journal.run(*user.prefix[:-1], "--groups=systemd-journal", user.launcher, "history")
    assert (member.returncode, member.stdout) == (0, b"No start is on record.\n")
    assert_one_line(journal.launcher("history", "--last", "0"), "--last", "from 1 to")
    assert_one_line(journal.launcher("history", "--user", "no one"), "no user 'no one'")


def test_a_user_who_may_read_only_their_own_records_is_told_so(journal, public):
    user = unprivileged(public)
    journal.run("sh", "-c", "mkdir /var/log/journal; journalctl --flush")  # a file for each user
    journal.launcher("true", "-name", "roots")
    journal.run(*user.prefix, user.launcher, "true", "-name", "own")
    assert len(journal.starts()) == 2
    result = journal.run(*user.prefix, user.launcher, "history", "--json")
    shown = json.loads(result.stdout)
    assert (shown["complete"], [s["guest"] for s in shown["starts"]]) == (False, ["own"])
    assert b"only this user's own starts" in result.stderr


def test_completion_and_the_man_page_cover_history(tmp_path):
    fake_qemu(tmp_path, "echo db; echo web", "virsh")

    def complete(word):
        script = f'. "$0"; COMP_WORDS=(q history {word}); COMP_CWORD=2; '
        script += f'_qemu_prealloc "$1" {word} history; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(
            ["bash", "-c", script, PROJECT / "tools/packaging/completion.bash", LAUNCHER],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        ).split()

    assert (complete("--"), complete("w")) == (
        [b"--json", b"--last", b"--user", b"--help"],
        [b"web"],
    )
    page = gzip.decompress(
        (Path(LAUNCHER).parent / "tools/packaging/qemu-prealloc.1.gz").read_bytes()
    )
    assert b".SS history" in page and b"QEMU_PREALLOC_NO_JOURNAL" in page
