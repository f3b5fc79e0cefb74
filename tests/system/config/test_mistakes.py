"""Mistakes in the configuration and on our own command line, and names that are not text."""
import json
import os
import subprocess
import unicodedata

import pytest
from harness import LAUNCHER, fake_qemu, launcher, memory, plan
from initramfs import QEMU
from make_sysroot import make_sysroot
from prometheus_client.parser import text_string_to_metric_families


def wrapped(folder, config, *args, link=QEMU):
    """Starts a stand-in for QEMU that echoes, through a link and with this configuration."""
    real = fake_qemu(folder, 'echo "$@"')
    (folder / "config").write_text(f'qemu = "{real}"\n{config}\n')
    (folder / link).symlink_to(LAUNCHER)
    return subprocess.run(
        [folder / link, *args],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
        env={**os.environ, "QEMU_PREALLOC_CONFIG": str(folder / "config")},
    )


MISTAKES = {
    "dotted key": ("a." * 60000 + "a = 1", "limit of 16"),
    "dotted header": ("[" + "a." * 60000 + "a]", "limit of 16"),
    "array of tables": ("[[" + "a . " * 60000 + "a]]", "limit of 16"),
    "quoted parts": ("\"#\".'='." * 60000 + "a = 1", "limit of 16"),
    "key that is salvaged": ("pin = numa\nqemu." + "a." * 60000 + "a = 1", "limit of 16"),
    "after a long string": ('a = {b = """\n\\"""x"""", ' + "a." * 60000 + "a = 1}", "limit of 16"),
    "arrays": ("pin = " + "[\n" * 60000, "depth of 256"),
    "inline tables": ("pin = " + "{a = " * 60000, "depth of 256"),
    "size": ("#" * (1 << 20), "limit of 1 MiB"),
    "long key": ("k" * 1000000 + " = 1", "not a key here"),
    "long value": ('pin = "' + "k" * 1000000 + '"', "is not none"),
    "many keys": ("".join(f"k{key} = 1\n" for key in range(60000)), "not a key here"),
    "count of pages": ("hugepages = 2048", "is not the size of one hugepage"),
    "large count of pages": ("hugepages = 131072", "is not the size of one hugepage"),
    "ordinary page": ('[guest.other]\nhugepages = "4K"', "is not the size of one hugepage"),
    "size of the guest": ('hugepages = "64G"', "is not the size of one hugepage"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_faulty_file_is_named_in_one_short_line_and_qemu_starts_unchanged(tmp_path, name):
    config, cause = MISTAKES[name]
    if name == "size":  # nothing of it is read, so QEMU is found on PATH
        assert "QEMU emulator" in wrapped(tmp_path, config, "-version").stdout
    else:
        result = wrapped(tmp_path, config, *memory())
        assert (result.returncode, result.stdout.split()) == (0, memory())
        assert cause in result.stderr and len(result.stderr) < 500
    refused = launcher("plan", "--config", tmp_path / "config", QEMU)
    assert refused.returncode == 125 and cause in refused.stderr


def test_dots_and_brackets_in_text_count_for_no_limit(tmp_path):
    noise = ".[{" * 100
    (tmp_path / "config").write_text(
        f"# it's {noise}\nhugepages = 2097152\nreport = '''/{noise}\n{noise}'''\n"
        f"[guest.\"\\\"{noise}\"]\n[guest.'{noise}\\']\n[guest.'{noise}']\n"
    )
    planned = plan("--config", tmp_path / "config", QEMU, "-m", "64")
    assert (planned["backends"][0]["action"], planned["warnings"]) == ("fill", [])


@pytest.mark.parametrize(
    "config, hint",
    [
        ("pin = numa", 'text needs quotes, as in pin = "numa"'),
        ("\ufeffpin = none\r", 'text needs quotes, as in pin = "none"'),
        ("[guest.a]\nhugepages = 2M # why", 'text needs quotes, as in hugepages = "2M"'),
        ("fill-cpus = 0-3,8", 'text needs quotes, as in fill-cpus = "0-3,8"'),
        ("qemu = /usr/bin/kvm", 'text needs quotes, as in qemu = "/usr/bin/kvm"'),
        ("[govern]\ncgroups = [a.slice]", 'text needs quotes, as in cgroups = "a.slice"'),
        ("pin = “numa”", 'quotes must be straight ones, as in pin = "numa"'),
        ("grow-pool = Yes", "write true or false, in lower case"),
        ('pin = "numa', ""),
        ('pin "numa"', ""),
        ("pin =", ""),
        ("[guest.a", ""),
        ("threads = 4 5", ""),
        ("fill-cpus = [0, 1", ""),
        ('pin = "numa"\npin = "none"', ""),
    ],
)
def test_a_hint_is_given_only_where_it_would_help(tmp_path, config, hint):
    (tmp_path / "config").write_text(config + "\n")
    result = launcher("--config", tmp_path / "config", "true")
    assert (result.returncode, result.stderr.partition("; ")[2].strip()) == (125, hint)


@pytest.mark.parametrize(
    "config, warning, action",
    [
        ("handover = false\nno-handover = false", ":3: no-handover overrides handover", "fill"),
        ("no_handover = true\nhandover = true", ":3: handover overrides no_handover", "fill"),
        ("[guest.g]\nhandover = true\nno-handover = true", ":4: no-handover over", "delegate"),
        ("verbose = true\nquiet = true", ":3: quiet overrides verbose on line 2", "fill"),
        ("no-handover = false\nno_handover = true", ":3: no_handover overrides no-", "delegate"),
        ('[service]\nmax-stock = "1G"\nmax_stock = "2G"', ":4: max_stock overrides", "fill"),
        ("handover = false\nno-handover = true", None, "delegate"),
        ("quiet = true\nverbose = false", None, "fill"),
        ("handover = false\n[guest.g]\nno-handover = false", None, "fill"),
    ],
)
def test_of_two_keys_that_contradict_the_later_counts_with_a_warning(
    tmp_path, config, warning, action
):
    line = ["-name", "g", *memory()]
    started = wrapped(tmp_path, config, *line)
    assert started.returncode == 0 and ("/proc/self/fd" in started.stdout) == (action == "fill")
    planned = plan("--config", tmp_path / "config", QEMU, *line)
    assert planned["backends"][0]["action"] == action
    findings = json.loads(launcher("doctor", "--json", "--config", tmp_path / "config").stdout)
    (finding,) = [each for each in findings["findings"] if each["check"] == "configuration"]
    assert finding["level"] == ("warning" if warning else "ok")
    report = tmp_path / "report"
    ran = launcher("--config", tmp_path / "config", "--report", report, tmp_path / QEMU, *line)
    assert ran.stderr.count("overrides") == bool(warning)
    listed = ["".join(each["warnings"]) for each in (planned, json.loads(report.read_text()))]
    for text in started.stderr, finding["message"], *listed:
        assert warning in text if warning else "overrides" not in text


def test_a_fifo_that_nobody_writes_to_is_a_mistake_and_no_hang(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    refused = launcher("plan", "--config", tmp_path / "fifo", QEMU)
    assert refused.returncode == 125 and "no process writes to" in refused.stderr
    environment = {**os.environ, "QEMU_PREALLOC_CONFIG": str(tmp_path / "fifo")}
    started = launcher(fake_qemu(tmp_path, 'echo "$@"'), *memory(), env=environment)
    assert started.stdout.split() == memory() and "no process writes to" in started.stderr


@pytest.mark.parametrize(
    "script, action",
    [
        ("plan <(echo handover = false)", "delegate"),
        ("plan <(printf hand; sleep 2.5; echo over = false)", "delegate"),
        ("plan <(true)", "fill"),
        ("echo handover = false | plan /dev/stdin", "delegate"),
        ("mkfifo f; (sleep 0.3; echo handover = false >f) & plan f", "delegate"),
    ],
)
def test_the_configuration_may_come_from_a_pipe(tmp_path, script, action):
    line = " ".join([QEMU, *memory()])
    plan_with = f'plan() {{ "$0" plan --json --socket none --config "$1" {line}; }}; '
    output = subprocess.check_output(
        ["bash", "-c", plan_with + script, LAUNCHER], cwd=tmp_path, timeout=60
    )
    assert json.loads(output)["backends"][0]["action"] == action


@pytest.mark.parametrize(
    "link, args",
    [
        ("qemu-kvm-one", ["-version"]),
        ("qemu-kvm-one", ["--version"]),
        ("qemu-kvm-one", ["disk.img", "-S"]),
        ("emulator", ["-id", "100"]),
        ("emulator", ["--name", "a"]),
    ],
)
def test_a_link_of_another_name_wraps_qemu(tmp_path, link, args):
    assert wrapped(tmp_path, "", *args, link=link).stdout.split() == args


@pytest.mark.parametrize("args", [["--version"], ["plan", "--help"], ["-q", "echo", "a"], ["-h"]])
def test_a_short_name_for_the_launcher_stays_the_launcher(tmp_path, args):
    assert wrapped(tmp_path, "", *args, link="qemu-p").stdout == launcher(*args).stdout != ""


def test_plan_needs_a_program_or_the_name_of_a_qemu():
    for word in "nonsense", "qemu-sytsem-x86_64", "/no/such/file":
        result = launcher("plan", word, "-m", "64")
        assert (result.returncode, result.stdout) == (127, "") and word in result.stderr
    assert plan("/absent/qemu-system-s390x")["backends"][0]["id"] == "s390.ram"


def test_the_json_of_the_largest_guest_is_not_held_in_memory(tmp_path):
    make_sysroot(tmp_path, nodes=4, cores=16, threads=2, pages=0)
    line = [QEMU, "-smp", "16384", *memory("ram", more="host-nodes=0-2,policy=bind")]

    def run(*flags):
        timed = ["time", "-f", "%M", LAUNCHER, "plan", *flags, "--sysroot", tmp_path, *line]
        result = subprocess.run(timed, capture_output=True, check=True)
        return result.stdout, int(result.stderr) * 1024

    text, peak = run("--json")
    cpus = [*range(48), *range(64, 112)]
    assert json.loads(text)["vcpus"] == [{"index": index, "cpus": cpus} for index in range(16384)]
    assert peak - run()[1] < len(text) / 4


NAMES = ["a\udcff", "a\udcfe", "a\ufffd", "a\ufffdff", "a?", "a\x01", "a\x7f", "a\x9b", "aé"]


def test_names_stay_apart_and_hold_no_controls(start, serve):
    service = serve()
    guests = [start(["-S", "-m", "16", "-name", name], None) for name in NAMES]
    for name in NAMES:
        service.warm("-name", name, *memory(mib=2))
    pids = {guest.pid for guest in guests}

    text = service.run("status", "--json").stdout
    shown = json.loads(text)
    names = {guest["name"] for guest in shown["guests"] if guest["pid"] in pids}
    assert names == {"a\ufffdfe", "a\ufffdef\ufffdbf\ufffdbdff", *NAMES[2:]}
    assert names == {entry["guest"] for entry in shown["stock"]}

    metrics = service.run("status", "--prometheus").stdout
    (stock,) = [f for f in text_string_to_metric_families(metrics) if "stock" in f.name]
    assert len({sample.labels["guest"] for sample in stock.samples}) == len(NAMES)
    for output in text, metrics, service.run("status").stdout:
        assert {c for c in output if unicodedata.category(c) in ("Cc", "Cs")} == {"\n"}


@pytest.mark.parametrize("stem", ["a", "a" * 300, "a" * 2000], ids=len)
def test_the_service_tells_names_apart_by_their_last_byte(serve, stem):
    service = serve()
    service.warm("-name", stem + "\udcfe", *memory(mib=2))
    service.warm("-name", stem + "\udcff", *memory(mib=4))
    assert sorted(pages for *_, pages in service.stock()) == [1, 2]
    service.run("drain", stem + "\udcfe")
    assert [pages for *_, pages in service.stock()] == [2]
