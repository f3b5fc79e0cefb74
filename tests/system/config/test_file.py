"""How the configuration file is read."""
import json

import pytest
from harness import launcher, memory, plan
from initramfs import QEMU


pytestmark = pytest.mark.main_job


def action_and_workers(tmp_path, config, name, *flags):
    (tmp_path / "config").write_bytes(config if isinstance(config, bytes) else config.encode())
    planned = plan(
        "--config", tmp_path / "config", *flags, QEMU, "-name", f"guest={name}", "-m", "64"
    )
    return [
        (b["action"], *(share["workers"] for share in b["shares"])) for b in planned["backends"]
    ]


def test_flags_beat_names_which_beat_globs_which_beat_defaults(tmp_path):
    config = """hugepages = "2M"\nthreads = 3
        [guest.db-1]\nthreads = 6
        [guest."db-*"]\nthreads = 4
        [guest."*-2"]\nthreads = 5\nhandover = false
        [guest."off.example"]\nenabled = false"""
    assert [
        action_and_workers(tmp_path, config, name)
        for name in ("web", "db-0", "db-2", "db-1", "off.example")
    ] == [[("fill", 3)], [("fill", 4)], [("delegate", 5)], [("fill", 6)], []]
    assert action_and_workers(tmp_path, config, "db-1", "--threads", "7") == [("fill", 7)]


@pytest.mark.parametrize("size", ["2M", "2MiB", "2 MB", "2048k", "2\u00a0MiB"])
def test_a_file_from_windows_reads_the_same(tmp_path, size):
    config = f'\ufeff# settings\r\nhugepages = "{size}"\r\n[guest.g]\r\nfill_cpus = [0]\r\n'
    assert action_and_workers(tmp_path, config, "g") == [("fill", 1)]


@pytest.mark.parametrize(
    "typed",
    [
        'pin = "NUMA"',
        'PIN = "One-To-One"',
        'host-nodes = "Auto"',
        'fill-cpus = "ALL"',
        'hugepages = "None"',
        'threads = "AUTO"',
        'grow-pool = "True"',
        'socket = "NONE"',
        '[Service]\nmax-stock = "None"',
    ],
)
def test_letter_case_does_not_matter_in_a_key_or_a_word(tmp_path, typed):
    def planned(text):
        (tmp_path / "config").write_text(text)
        return plan("--config", tmp_path / "config", QEMU, *memory())

    assert planned(typed) == planned(typed.lower()) and planned(typed)["backends"]


@pytest.mark.parametrize(
    "config, message",
    [
        (
            b'\n\nhugepgaes = "2M"',
            ":3: hugepgaes: this is not a key here; the nearest valid one is 'hugepages'",
        ),
        (
            b'[guest.other]\npni = "none"',
            ":2: pni: this is not a key here; the nearest valid one is 'pin'",
        ),
        (b"[guests.g]\n", ":1: guests: this is not a key here; the nearest valid one is 'guest'"),
        (b'\ngrow-pool = "yes"', ":2: grow-pool: 'yes' is not true or false"),
        (b"[guest.a.b]\n", ':1: b: a name with a dot needs quotes: [guest."a.b"]'),
        (
            b"[guest.db-3.prod.example.com]\npin = 0",
            ':1: prod: a name with a dot needs quotes: [guest."db-3.prod.example.com"]',
        ),
        (b'guest-group = "kvm"', ":1: guest-group: this key belongs under [service]"),
        (b"[service]\nkeep-warm = true", ":2: keep-warm: this key belongs at the top"),
        (b'[guest.a]\nqemu = "/q"', ":2: qemu: this key belongs at the top"),
        (b"report = false", ":1: report: it takes FILE"),
        (b"\npin = numa", ":2: "),
        ('pin = "numa"'.encode("utf-16"), ":1: the file is in UTF-16"),
    ],
)
def test_a_mistake_gives_the_file_and_the_line(tmp_path, config, message):
    (tmp_path / "config").write_bytes(config)
    result = launcher("--config", tmp_path / "config", "true")
    assert result.returncode == 125 and f"{tmp_path}/config{message}" in result.stderr
    doctor = launcher("doctor", "--json", "--config", tmp_path / "config")
    assert doctor.returncode == 1 and message in json.loads(doctor.stdout)["findings"][0]["message"]
