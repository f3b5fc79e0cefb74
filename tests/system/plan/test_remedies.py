"""Every remedy is run by some test. Here are those that are an option, on imaginary hosts."""
import json
import re

import pytest
from harness import PROJECT, launcher
from initramfs import QEMU
from make_sysroot import make_sysroot, write
from remedies import DOCTOR, NOTICES, launchers

# Why no test runs these. A remedy that is a command belongs here only if no test can.
NOT_RUN = {
    "upgrade_kernel": "the lab has neither an older kernel nor a disk to install one on",
    "reserve_at_boot": "a reboot, for a host whose memory is too fragmented to grow the pool",
    "binding_forbidden": "a change to a container's seccomp filter",
    "binding_unnamed_ram": "needs a QEMU or a machine type that we do not know",
    "ram_size_unknown": "needs a QEMU or a machine type that we do not know",
    "free_memory_first": "advice: what to free is the operator's choice",
    "growth_may_leak": "advice: it depends on where the launcher is run",
    "allow_ptrace": "the boolean is Red Hat's, whose policy the lab does not have",
    "unreserved_short": "advice: how far the guest will grow is the operator's to know",
    "pin_cpus_taken": "lists the CPUs that are left",
}


def ram(mib=64, more="", kind="memfd,hugetlb=on"):
    backend = f"memory-backend-{kind},id=m,size={mib}M,prealloc=on{more}"
    return f"-m {mib} -object {backend} -machine memory-backend=m"


ON_0, ON_1 = (ram(more=f",policy=bind,host-nodes={node}") for node in (0, 1))
VHOST = "-chardev socket,id=c,path=/none -device vhost-user-blk-pci,chardev=c"
REPORTING = f"{ram(kind='ram')} -device virtio-balloon,free-page-reporting=on"
REPLAY = f"{ram()} -icount shift=1,rr=record,rrfile=/none"
# The faulty options and command line, and both with the remedy applied. {0} is a value in the
# remedy. The host has six nodes of two CPUs and 64 pages, and node 1's CPUs are isolated.
OPTIONS = {
    "pin_cpus_unusable": (f"--pin 99 -- {ON_0}", f"--pin {{0}} -- {ON_0}"),
    "pin_cpu_repeated": (f"--pin 0,0 -- -smp 2 {ON_0}", f"--pin numa -- -smp 2 {ON_0}"),
    "pin_list_short": (f"--pin 0 -- -smp 2 {ON_0}", f"--pin 0,1 -- -smp 2 {ON_0}"),
    "fill_cpus_unusable": (f"--fill-cpus 99 -- {ON_0}", f"--fill-cpus {{0}} -- {ON_0}"),
    "host_nodes_unusable": (f"--host-nodes 9 -- {ram()}", f"--host-nodes 5 -- {ram()}"),
    "nodes_unusable": (f"-- {ram(more=',policy=bind,host-nodes=9')}", f"-- {ON_0}"),
    "moving_odd_size": (
        f"--hugepages 2M -- {ram(63, kind='ram')}",
        f"--hugepages 2M -- {ram(64, kind='ram')}",
    ),
    "add_pages_on_many_nodes": (
        f"-- {ram(1200, ',policy=interleave,host-nodes=0-5')}",
        f"--grow-pool -- {ram(1200, ',policy=interleave,host-nodes=0-5')}",
    ),
    "vhost_user_private_ram": (
        f"-- {ram(kind='ram')} {VHOST}",
        f"-- {ram(kind='memfd')} {VHOST}",
    ),
    "reporting_on_hugepages": (f"--hugepages 2M -- {REPORTING}", f"-- {REPORTING}"),
    "too_few_cpus": (f"--pin one-to-one -- -smp 3 {ON_0}", f"--pin one-to-one -- -smp 2 {ON_0}"),
    "vcpus_crowded": (f"-- -smp 4 {ON_0}", f"--pin none -- -smp 4 {ON_0}"),
    "vcpus_pile_up": (f"-- -smp 2 {ON_1}", f"--pin one-to-one -- -smp 2 {ON_1}"),
    "cannot_pin": (f"--pin 0 -- {REPLAY}", f"--pin none -- {REPLAY}"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_option_that_a_message_suggests_cures_it(name, tmp_path):
    def planned(words):
        ours, _, qemus = words.partition("-- ")
        result = launcher(
            "plan", "--json", "--sysroot", tmp_path, *ours.split(), QEMU, *qemus.split()
        )
        plan = json.loads(result.stdout)
        return "\n".join(plan["warnings"] + plan["problems"])

    make_sysroot(tmp_path, 6, 2, 1, 64)
    write(tmp_path, "sys/devices/system/cpu/isolated", "2-3")
    for node in range(6):
        sizes = (f"Node {node} {label}: 8388608 kB" for label in ("MemTotal", "MemFree"))
        write(tmp_path, f"sys/devices/system/node/node{node}/meminfo", "\n".join(sizes))
    faulty, cured = OPTIONS[name]
    assert planned(cured.format(*launchers(name, planned(faulty)))) == ""


def test_every_remedy_is_run():
    tests = "".join(path.read_text() for path in (PROJECT / "tests").rglob("test_*.py"))
    run = {*re.findall(r'\b(?:doctors|launchers)\(\s*"(\w+)"', tests), *OPTIONS}
    assert {*DOCTOR, *NOTICES} - run == set(NOT_RUN)


def test_doctor_takes_its_commands_from_the_table_alone():
    for source in (PROJECT / "src/ctl/doctor").glob("*_check*.cpp"):
        assert not re.search(r"\.remedy\b", source.read_text()), source
