"""What doctor says of running guests and of domains, and of the place that it is run in."""
import json
import subprocess

import pytest
from harness import memory
from make_sysroot import make_sysroot, write
from own_libvirt import OwnLibvirt, uri_of
from remedies import launchers
from surroundings import Place, after_mounting, denying
from virt import domain_xml

pytestmark = pytest.mark.main_job

THP = "/sys/kernel/mm/transparent_hugepage/enabled"


def doctor(*words, place=Place()):
    command = [*place.prefix, place.launcher, "doctor", "--json", *map(str, words)]
    said = subprocess.run(command, preexec_fn=place.enter, capture_output=True, check=False)
    return json.loads(said.stdout)["findings"]


def about(guest, findings):
    """The checks that warn of it."""
    ills = [each for each in findings if each["level"] != "ok"]
    return {each["check"]: each for each in ills if guest in each["message"]}


@pytest.fixture
def without_huge_pages(tmp_path):
    (tmp_path / "enabled").write_text("always madvise [never]\n")
    return after_mounting(f"mount --bind {tmp_path}/enabled {THP}")


def test_only_a_running_guest_that_would_gain_is_said_to_lack_the_launcher(start):
    plain, wrapped = (start(["-S", *memory("memfd")], options) for options in (None, ()))
    lazy = start(["-S", "-m", 64], None)
    findings = doctor()
    assert "run without it" in about(f"PID {plain.pid}", findings)["guests"]["message"]
    assert about(f"PID {wrapped.pid}", findings) == about(f"PID {lazy.pid}", findings) == {}


def test_an_arriving_guest_is_said_to_lack_the_launcher_too(start):
    target = start([*memory("file"), "-incoming", "defer"], None)
    assert "run without it" in about(f"PID {target.pid}", doctor())["guests"]["message"]


def test_a_large_running_guest_on_small_pages(start, without_huge_pages):
    backend = "memory-backend-ram,id=m,size=8G,reserve=off"
    guest = start(["-S", "-m", "8G", "-object", backend, "-machine", "memory-backend=m"], None)
    [finding] = about(f"PID {guest.pid}", doctor(place=without_huge_pages)).values()
    assert finding["check"] == "page-sizes"
    assert launchers("small_pages", finding["message"]) == (f"echo madvise > {THP}",)


def waiter(folder):
    """A program that ignores its arguments, and ends with its input."""
    source = "#include <stdio.h>\nint main() { getchar(); }"
    subprocess.run(
        ["gcc", "-xc", "-o", folder / "waiter", "-"], input=source, text=True, check=True
    )
    return folder / "waiter"


def test_a_running_guest_away_from_its_device(tmp_path):
    """This host has no device to pass through, so another program carries QEMU's command line."""
    make_sysroot(tmp_path, 2, 1, 1, 0)
    for node in (0, 1):
        lines = [f"Node {node} {label}: {4 << 20} kB" for label in ("MemTotal", "MemFree")]
        write(tmp_path, f"sys/devices/system/node/node{node}/meminfo", "\n".join(lines))
    folders = ("/sys/devices/system/node", "/sys/bus")
    place = after_mounting("; ".join(f"mount --bind {tmp_path}{each} {each}" for each in folders))
    line = [*memory("ram", more="host-nodes=0,policy=bind"), "-device", "vfio-pci,host=81:00.0"]
    command = ["qemu-kvm", "-S", *line]
    with subprocess.Popen(command, executable=waiter(tmp_path), stdin=subprocess.PIPE) as guest:
        for node, checks in ((1, ["devices"]), (0, [])):
            write(tmp_path, "sys/bus/pci/devices/0000:81:00.0/numa_node", node)
            warned = about(f"PID {guest.pid}: device", doctor(place=place))
            assert list(warned) == checks


def test_domains_are_judged_by_their_plans(without_huge_pages):
    resident = "<memoryBacking><allocation mode='immediate'/></memoryBacking>"
    libvirt = OwnLibvirt()
    try:
        for name, gib, extra in (("small", 1, ""), ("large", 8, ""), ("vast", 1 << 9, resident)):
            libvirt.virsh("define", "/dev/stdin", input=domain_xml(name, gib * 512, extra))
        findings = doctor("--connect", uri_of(libvirt.socket), place=without_huge_pages)
    finally:
        libvirt.close()
    assert about("small:", findings) == {} and list(about("large:", findings)) == ["page-sizes"]
    short = about("vast:", findings)["memory"]
    assert "512 GiB of ordinary memory" in short["message"]
    assert short["remedy"] == "virsh edit --domain vast"


def test_nothing_is_ok_about_a_libvirt_that_is_not_there(tmp_path):
    nowhere = after_mounting("mount -t tmpfs none /run")
    said = json.dumps([each for each in doctor(place=nowhere) if each["level"] == "ok"])
    assert not any(f'"check": "{name}"' in said for name in ("domains", "libvirt-cache"))
    assert "no hugetlb limit is on this shell" in said and "on libvirt's guests" not in said
    named = doctor("--connect", uri_of(tmp_path / "absent"))
    assert list(about("cannot connect to libvirt", named)) == ["domains"]


@pytest.mark.parametrize(
    "action, call, check",
    [
        ("kill", "mbind", "seccomp"),
        ("kill", "sched_setaffinity", "seccomp"),
        ("kill", "getxattr", "tracing"),
        ("kill", "process_madvise", "tracing"),
        ("EPERM", "move_pages", None),
        ("EPERM", "process_vm_writev", "tracing"),
        ("kill", "acct", None),
    ],
)
@pytest.mark.parametrize("kind", ["memfd", "ram"])
def test_it_agrees_with_a_launch_about_a_seccomp_filter(confine, action, call, check, kind):
    guest = confine(denying(action, call), ["-S", *memory(kind)])
    assert guest.has_started(), guest.stderr()
    is_ours = not guest.qmp("query-memdev")[0]["prealloc"]
    warned = about("seccomp filter", doctor(place=denying(action, call)))
    assert (is_ours, list(warned)) == (check is None, [check] if check else [])


def test_a_user_may_be_given_by_number(tmp_path):
    (tmp_path / "config").write_text("")
    (tmp_path / "config").chmod(0o600)

    def denied(user):
        findings = doctor("--user", user, "--config", tmp_path / "config")
        return about("cannot read", findings).get("permissions", {}).get("message")

    assert denied(0) is None and denied(65534) == denied("nobody") is not None
    assert denied(107107).startswith("107107 cannot read")
