"""What follows from the table of options: completion, the man pages, the example configuration."""
import gzip
import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import LAUNCHER, PROJECT, launcher, memory, plan
from initramfs import QEMU

BUILT = Path(LAUNCHER).parent / "tools/packaging"
COMMANDS = ["run", "plan", "status", "doctor", "serve", "warm", "drain", "govern"]
COMMANDS += ["bench start", "bench memory", "enable", "disable"]


@pytest.fixture(autouse=True)
def nothing_left_behind():
    """These tests take no hugepages."""


def flags(command):
    text = launcher(*command.split(), "--help").stdout
    found = set(re.findall(r"^  (?:-., )?(--[a-z-]+) ", text, re.M))
    assert "--help" in found
    return found - {"--help"}


def complete(*words):
    script = (
        '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        '_qemu_prealloc "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    )
    completion = PROJECT / "tools/packaging/completion.bash"
    output = subprocess.check_output(["bash", "-c", script, completion, LAUNCHER, *words])
    return output.decode().split()


def man_page(name):
    return gzip.decompress((BUILT / f"{name}.gz").read_bytes()).decode().replace("\\-", "-")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_completes_and_is_in_its_part_of_the_man_page(command):
    assert set(complete(*command.split(), "--")) == flags(command) | {"--help"}
    assert command.split()[-1] in complete(*command.split()[:-1], "")
    parts = man_page("qemu-prealloc.1").split(".SH COMMANDS")[1].split(".SH")[0].split(".SS ")
    [part] = [part for part in parts if part.lstrip("[").startswith(command)]
    assert set(re.findall(r"--[a-z][a-z-]*", part)) >= flags(command)


def test_values_complete():
    assert complete("--pin", "") == ["none", "numa", "one-to-one"]
    assert complete("plan", "--pin", "=", "o") == ["one-to-one"]
    assert complete("run", "--fill-cpus", "a") == ["auto", "all"]
    assert {"none", "2M"} <= set(complete("warm", "--hugepages", ""))
    assert "2M" in complete("bench", "start", "--page-size", "")
    assert "root" in complete("serve", "--group", "ro")
    assert "nobody" in complete("doctor", "--user", "no")
    assert complete("--config", "") == []  # which lets bash offer files
    assert complete(QEMU, "-") == []
    assert QEMU in complete("--grow-pool", "qemu-sys")


def test_every_key_is_in_the_man_page_and_the_example():
    keys = {flag[2:] for command in ("run", "serve", "govern") for flag in flags(command)}
    keys = keys - {"config", "sysroot"} | {"qemu", "enabled", "handover", "keep-warm"}
    assert set(re.findall(r"^\\fB([a-z-]+)\\fR =", man_page("qemu-prealloc.conf.5"), re.M)) == keys
    example = (BUILT / "config.toml").read_text()
    assert set(re.findall(r"^# ?([a-z-]+) = ", example, re.M)) == keys - {"no-handover"}


def test_the_example_states_the_true_defaults(tmp_path):
    config = tmp_path / "config"
    config.write_text(re.sub(r"^#(?! )", "", (BUILT / "config.toml").read_text(), flags=re.M))
    assert 'pin = "numa"' in config.read_text().splitlines()
    line = ["--socket", "none", QEMU, "-smp", "2", *memory("ram")]
    assert plan("--config", config, *line) == plan("--config", "/dev/null", *line)
    doctor = launcher("doctor", "--json", "--socket", "none", "--config", config)
    findings = json.loads(doctor.stdout)["findings"]
    assert [each["level"] for each in findings if each["check"] == "configuration"] == ["ok"]
