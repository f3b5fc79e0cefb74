"""A guest's claim on its CPUs follows its vCPUs, and lasts as long as QEMU does."""
import os
import pwd
import re
import signal

import pytest
from harness import claimed_cpus, eventually, helpers, memory, proc, run_as
from surroundings import Place, after_mounting, denying


ALL = os.sched_getaffinity(0)
ONE_TO_ONE = ["--pin", "one-to-one"]
AS_LIBVIRT = ["-S", "-chardev", "null,id=charmonitor"]


@pytest.mark.parametrize("pin", ["one-to-one", "0,1"])
def test_where_affinity_is_denied_no_pin_is_promised_or_claimed(confine, halting_bios, pin):
    place = denying("EPERM", "sched_setaffinity")
    guest = confine(place, [*halting_bios, "-smp", "2", *memory()], ["--pin", pin])
    if guest.has_started():
        assert guest.masks() == [ALL, ALL]
    else:
        assert guest.process.wait() == 125
    assert "to be pinned" not in guest.stderr() and "affinity" in guest.stderr()
    assert claimed_cpus() == set()


def end_the_companion():
    for companion in helpers("prealloc-compan"):
        os.kill(companion, signal.SIGKILL)
    eventually(lambda: helpers("prealloc-compan"), [])


def claims_last_as_long_as(guest, cpus):
    eventually(claimed_cpus, cpus, seconds=5)
    end_the_companion()
    assert claimed_cpus() == cpus
    guest.stop()
    eventually(claimed_cpus, set())


def own_sysfs():
    """As in a container, whose locks in /sys the host does not see."""
    return after_mounting("mount -t sysfs none /sys", "--net")


@pytest.fixture(params=["alone", "served", "served-own-sysfs"])
def registered(request, serve):
    """A place, and the options with which a launch there shares the host's register of CPUs."""
    place = own_sysfs() if "own-sysfs" in request.param else Place()
    return place, [] if request.param == "alone" else serve().options


@pytest.mark.parametrize("cpu", [0, 1])
def test_a_claim_follows_a_vcpupin(confine, registered, halting_bios, cpu):
    place, options = registered
    guest = confine(place, [*AS_LIBVIRT, *halting_bios], [*options, *ONE_TO_ONE])
    assert guest.has_started(), guest.stderr()
    os.sched_setaffinity(guest.vcpu_threads()[0], {cpu})
    guest.qmp("cont")
    eventually(lambda: cpu in os.sched_getaffinity(guest.pid), False)
    claims_last_as_long_as(guest, {cpu})


def test_a_claim_that_only_the_companion_can_make(start, halting_bios):
    """libvirt starts QEMU within <emulatorpin>, here on a CPU that another guest has."""
    start(halting_bios, ["--pin", "0"])
    eventually(lambda: helpers("prealloc-compan"), [])
    guest = start([*AS_LIBVIRT, *halting_bios], ONE_TO_ONE, ["taskset", "-c", "0"])
    os.sched_setaffinity(guest.vcpu_threads()[0], {1})
    guest.qmp("cont")
    eventually(lambda: helpers("prealloc-compan"), [])
    assert claimed_cpus() == {0, 1}
    guest.stop()
    eventually(claimed_cpus, {0})


def plug_a_vcpu(guest):
    slot = next(slot for slot in guest.qmp("query-hotpluggable-cpus") if "qom-path" not in slot)
    guest.qmp("device_add", driver=slot["type"], id="more", **slot["props"])


def test_a_hot_plugged_vcpus_claim(confine, registered, halting_bios):
    place, options = registered
    args = [*halting_bios, "-smp", "1,maxcpus=2,sockets=2"]
    guest = confine(place, args, [*options, "--pin", "1,0"])
    assert guest.has_started(), guest.stderr()
    eventually(guest.masks, [{1}])
    plug_a_vcpu(guest)
    eventually(lambda: 0 in claimed_cpus(), seconds=5)
    eventually(guest.masks, [{1}, {0}])
    claims_last_as_long_as(guest, {0, 1})


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_the_companion_runs_as_qemus_user(serve, start, halting_bios, served):
    args = ["-S", *halting_bios, *run_as("nobody"), "-smp", "1,maxcpus=2,sockets=2"]
    guest = start(args, [*(serve().options if served else []), "--pin", "1,0"], extra_groups=[0])
    [companion] = helpers("prealloc-compan")

    def identity(pid):
        return re.findall(r"^(?:Uid|Gid|CapPrm|CapEff):.*", proc(pid, "status"), re.M)

    def groups(pid):
        return set(re.search(r"^Groups:(.*)", proc(pid, "status"), re.M)[1].split())

    eventually(lambda: int(identity(guest.pid)[0].split()[1]), pwd.getpwnam("nobody").pw_uid)
    guest.qmp("cont")
    eventually(guest.masks, [{1}])
    assert identity(companion) == identity(guest.pid) and groups(companion) <= groups(guest.pid)
    plug_a_vcpu(guest)
    eventually(lambda: 0 in claimed_cpus())
    eventually(guest.masks, [{1}, {0}])
