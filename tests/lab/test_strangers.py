"""What another user's process calls itself, or has on its command line, does not steer us."""
import json

import pytest
from lab_guests import ALIVE, CGROUPS, PAUSED, until
from ram_lab import AS_USER, RamLab

POOLS = {}
LEAVE = json.dumps({"protocol": 1, "request": "leave-cgroup"})


@pytest.fixture(scope="module")
def booted():
    lab = RamLab("duo")
    yield lab
    lab.close()


@pytest.mark.parametrize(
    "name, threads, is_moved", [("q", 1, True), ("q", 2, False), ("q Threads: 1", 2, False)]
)
def test_the_service_counts_a_clients_threads_whatever_its_name(lab, name, threads, is_moved):
    vm = lab.cgroup()
    lab.sh(
        f"set -e; cd {CGROUPS}/{vm}; mkdir emulator; echo threaded >emulator/cgroup.type\n"
        "echo +cpuset >cgroup.subtree_control; echo 0 >emulator/cpuset.cpus"
    )
    lab.serve("--socket /tmp/service.socket")
    said = lab.sh(
        f"echo $$ >{CGROUPS}/{vm}/emulator/cgroup.procs\n"
        f"exec /unix-client /tmp/service.socket '{LEAVE}' '{name}' {threads}"
    )
    assert said == (f"0::/{vm}\n" if is_moved else f"0::/{vm}/emulator\n")


@pytest.fixture
def stranger(lab):
    """A user's QEMU that names a file which only root may open, and whose reader waits for ever.

    It read a harmless file by that name, and has since made the name a link.
    """
    lab.sh(f"{AS_USER} sh -c 'rm -rf /tmp/own; mkdir /tmp/own; : >/tmp/own/config'")
    qemu = lab.process(f"{AS_USER} {PAUSED} -m 16 -readconfig /tmp/own/config")
    assert qemu.fate() == ALIVE
    lab.sh(f"{AS_USER} ln -sf /proc/kmsg /tmp/own/config")


def has_opened_it(pid):
    return f"ls -l /proc/{pid}/fd 2>/dev/null | grep -q /proc/kmsg"


@pytest.mark.parametrize("command", ["status --sample 0.01", "doctor"])
def test_a_strangers_readconfig_does_not_hang_a_command(lab, stranger, command):
    process = lab.process(f"qemu-prealloc {command}")
    lab.sh(until(f"[ -s {process.name}.status ] || {has_opened_it(process.pid)}"))
    assert lab.run(has_opened_it(process.pid))[0] != 0
    assert process.fate() in ("exit 0", "exit 1")


def test_a_strangers_readconfig_does_not_hang_a_launch(lab, stranger):
    guest = lab.guest(64, options="--host-nodes auto")
    lab.sh(until(f"[ -s {guest.name}.out ] || {has_opened_it(guest.pid)}"))
    assert lab.run(has_opened_it(guest.pid))[0] != 0
    assert guest.fate() == ALIVE
