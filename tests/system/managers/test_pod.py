"""What a pod takes away from a launch, and how KubeVirt looks for QEMU."""
import json
import re
import shutil

import pytest
from companions import BACKGROUND, catch_holding, fill_status
from harness import (
    LAUNCHER,
    MIB,
    eventually,
    helpers,
    memory,
    proc,
    resident_bytes,
    shared_huge_bytes,
)
from initramfs import QEMU, output
from surroundings import POD_PROFILES, Place, after_mounting, denying, pid_namespace, unprivileged

pytestmark = pytest.mark.main_job

AMBIENT = ["--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service"]


def in_a_pod(public, profile="containerd", capabilities="cap_net_bind_service+ep"):
    """Another user, with one ambient capability, and a QEMU that has file capabilities."""
    copy = shutil.copy(shutil.which(QEMU), public)
    mounted = after_mounting(f"setcap {capabilities} {copy}; mount --bind {copy} $(which {QEMU})")
    user = unprivileged(public)
    prefix = [*mounted.prefix, *user.prefix, *AMBIENT]
    return Place(prefix, denying("EPERM", *POD_PROFILES[profile]).enter, user.launcher)


@pytest.mark.parametrize("kind", ["shared", "memfd", "small-memfd", "ram"])
@pytest.mark.parametrize("profile", POD_PROFILES)
def test_we_fill_it_and_the_kernel_says_where(confine, public, kind, profile):
    report = public / "report"
    guest = confine(in_a_pod(public, profile), ["-S", *memory(kind)], ["--report", report])
    assert guest.has_started() and guest.warnings() == []
    assert "filled 64 MiB" in guest.stderr() and resident_bytes(guest.pid, 64 * MIB) == 64 * MIB
    assert re.search(r"CapEff:\t0+400\n", proc(guest.pid, "status"))
    eventually(lambda: report.read_text().endswith("\n"))
    pages = 32 if kind in ("shared", "memfd") else 64 * 256
    assert json.loads(report.read_text())["placement"] == [{"id": "m", "node": 0, "pages": pages}]
    assert kind != "small-memfd" or shared_huge_bytes(guest.pid) >= 60 * MIB


def test_a_background_fill_ends_full(confine, public):
    guest = confine(in_a_pod(public), ["-S", *memory("memfd")], BACKGROUND)
    assert guest.has_started()
    eventually(lambda: fill_status(guest.pid)[0]["state"], "full")
    assert resident_bytes(guest.pid, 64 * MIB) == 64 * MIB


def test_the_pages_are_qemus_own_where_proc_is_another_namespaces(confine):
    place = Place(pid_namespace(False).prefix, denying("EPERM", "move_pages").enter)
    guest = confine(place, ["-S", *memory("memfd")])
    assert guest.has_started() and guest.warnings() == []
    assert "filled 64 MiB of hugepages on node 0" in guest.stderr()
    assert [backend["prealloc"] for backend in guest.qmp("query-memdev")] == [False]


def test_a_capability_that_is_not_ambient_is_kept_by_not_tracing(confine, public):
    place = in_a_pod(public, capabilities="cap_net_bind_service,cap_net_raw+ep")
    guest = confine(Place(place.prefix, launcher=place.launcher), ["-S", *memory("memfd")])
    assert guest.has_started() and "file capabilities" in guest.stderr()
    assert re.search(r"CapEff:\t0+2400\n", proc(guest.pid, "status"))


def test_no_helper_has_qemus_name_or_command_line(spawn):
    options = ["--grow-pool", "--socket", "none"]
    guest = catch_holding(lambda: spawn(["-S", *memory("memfd", 2200)], options))
    try:
        seen = [proc(pid, "comm") + proc(pid, "cmdline") for pid in helpers("")]
        assert len([each for each in seen if re.search("qemu-system|qemu-kvm", each)]) == 1
        assert {each[:13] for each in seen} >= {"prealloc-comp", "prealloc-sent", "prealloc-keep"}
    finally:
        guest.companion.finish()


@pytest.mark.parametrize("has_neighbour, cpus", [(False, [0, 1]), (True, [0])])
def test_only_a_containers_one_guest_is_filled_past_the_emulators_mask(has_neighbour, cpus):
    neighbour = f"{QEMU} -S -nodefaults -display none -m 32 -daemonize\n" * has_neighbour
    libvirts = ["-S", "-chardev", "null,id=charmonitor", *memory("ram")]
    inside = ["sh", "-ec", f'{neighbour}taskset -c 0 "$@"', "sh", LAUNCHER, "plan", "--json", QEMU]
    planned = json.loads(
        output("taskset", "-c", "0-1", *pid_namespace(True).prefix, *inside, *libvirts)
    )
    [share] = planned["backends"][0]["shares"]
    assert share["cpus"][:2] == cpus
