"""Starts that could change other processes. They are in the lab, whose processes are the test's."""
import pytest
from harness import eventually
from initramfs import QEMU
from labs import parse_cpus

SCRIPT = f"""#!/bin/sh
case "$2" in *,help) exit 1; esac
exec unshare -pf {QEMU} "$@"
"""
LAB = {"shape": "duo", "programs": ["unshare"], "files": {"/script": SCRIPT.encode()}}
POOLS = {}
LINE = (
    "-M pc -nodefaults -display none -accel tcg,tb-size=8 -bios /halt -name g,debug-threads=on "
    "-m 32 -object memory-backend-ram,id=m,size=32M,policy=bind,host-nodes=1 -numa node,memdev=m"
)


@pytest.mark.parametrize("front", ["", "qemu-prealloc"], ids=["plain", "wrapped"])
def test_a_script_with_a_pid_namespace_has_its_vcpu_pinned_and_no_stranger(lab, front):
    def strangers():
        """Ids in a new namespace are as small as theirs."""
        return lab.sh("grep Cpus_allowed_list /proc/[1-9]/status")

    def vcpu_mask():
        listed = lab.run("grep Cpus_allowed_list $(grep -ls '^Name:.CPU 0' /proc/*/task/*/status) ")
        return listed[0] == 0 and parse_cpus(listed[1].split()[-1])

    before = strangers()
    lab.sh(f"chmod +x /script; {front} /script {LINE} >g.log 2>&1 & echo $! >script.pid")
    try:
        eventually(vcpu_mask, set(range(4 if front else 0, 8)), seconds=60)
        assert strangers() == before
    finally:
        lab.sh("read pid <script.pid; cat /proc/$pid/task/$pid/children >g.pid")
