"""Runs the installed commands on libvirt's domains, and reads what became of those."""
import json
import re
import subprocess
from pathlib import Path

from virt import on

ODD = "-a b'c\"d,$(e)&é"


def command(*words, status=0, **options):
    result = subprocess.run(
        ["qemu-prealloc", *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def planned(*words, status=0):
    return json.loads(command("plan", "--json", *words, status=status).stdout)


def verdicts(forecast):
    return {each["name"]: each["verdict"] for each in forecast["domains"]}


def definition(name):
    return on(name, "dumpxml", "--inactive", "--security-info")


def emulator_in(xml):
    return re.search("<emulator>(.*)</emulator>", xml)[1]


def pid_of(name):
    uuid = re.search("<uuid>(.*)</uuid>", definition(name))[1]
    [state] = [p for p in Path("/run/libvirt/qemu").glob("*.xml") if uuid in p.read_text()]
    return int(re.search(r"<domstatus .*pid='(\d+)'", state.read_text())[1])


def is_filled_by_us(name):
    return '"prealloc":false' in Path(f"/proc/{pid_of(name)}/cmdline").read_text()
