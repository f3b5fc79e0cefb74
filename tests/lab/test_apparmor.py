"""libvirt's own guest profile, enforced by the lab's kernel. Node 1 has CPUs 4-7."""
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import LAUNCHER, MIB, PROJECT, eventually, warnings_in
from labs import NESTED, GuestLab
from qtest import SLOT, Qtest

POOLS = {0: 64, 1: 64}
POLICY = Path("/etc/apparmor.d")
DROP_IN = (PROJECT / "tools/packaging/apparmor").read_text()
RUN_RULE = next(line for line in DROP_IN.splitlines() if not line.startswith("#"))
# What libvirt adds for each domain: its own directories and files.
DOMAIN_RULES = '"/dev/hugepages/g/{,**}" rwmk,\n"/tmp/g.*" rwk,\n"/halt" rk,\n'
DOMAIN_RULES += "/proc/*/mem r,\n"  # so that the rules on tracing alone decide on opening that
BACKENDS = {
    "file": "memory-backend-file,mem-path=/dev/hugepages/g",
    "shared": "memory-backend-file,mem-path=/dev/hugepages/g,share=on",
    "memfd": "memory-backend-memfd,hugetlb=on",
}


def compiled_profile(folder, name, rules):
    shutil.copytree(POLICY, folder, ignore=shutil.ignore_patterns("qemu-prealloc"))
    (folder / "local/abstractions").mkdir(parents=True, exist_ok=True)
    (folder / "local/abstractions/libvirt-qemu").write_text(f"{rules}\n{DOMAIN_RULES}")
    template = (POLICY / "libvirt/TEMPLATE.qemu").read_text().replace("LIBVIRT_TEMPLATE", name)
    return subprocess.run(
        [
            "apparmor_parser",
            "--skip-cache",
            "--stdout",
            "--base",
            folder,
            "-I",
            folder,
            "--features-file",
            "/usr/share/apparmor-features/features",
        ],
        input=template.encode(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    files = {
        f"/profiles/{name}": compiled_profile(folder / name, name, rules)
        for name, rules in (
            ("full", DROP_IN),
            ("other", DROP_IN),
            ("least", RUN_RULE),
            ("none", ""),
            ("older", DROP_IN.replace("ptrace (", "# (")),
        )
    }
    files.update(
        {
            "/usr/bin/qemu-prealloc": Path(LAUNCHER).read_bytes(),
            "/usr/share/qemu-prealloc/apparmor": DROP_IN.encode(),
            f"{POLICY}/abstractions/libvirt-qemu": (
                POLICY / "abstractions/libvirt-qemu"
            ).read_bytes(),
        }
    )
    lab = GuestLab("duo", ["aa-exec", "setpriv", "install"], files)
    lab.sh(
        """set -e; mount -t securityfs none /sys/kernel/security
        for file in /profiles/*; do dd if=$file of=/sys/kernel/security/apparmor/.load bs=4M; done
        mkdir -p /dev/hugepages/g /usr/libexec/qemu-prealloc /etc/qemu-prealloc
        mkdir -p /etc/apparmor.d/local/abstractions; chown 9 /dev/hugepages/g
        ln -s /usr/bin/qemu-prealloc /usr/libexec/qemu-prealloc/qemu-system-x86_64
        printf 'pin = "one-to-one"\\nhost-nodes = "auto"' >/etc/qemu-prealloc/config.toml"""
    )
    yield lab
    lab.close()


def confined(profile, backend, folder="/usr/libexec/qemu-prealloc"):
    return (
        f"dmesg -c >/dev/null; /usr/bin/setpriv --reuid 9 --regid 9 --clear-groups "
        f"aa-exec --immediate -p {profile} -- {folder}/{NESTED} "
        f"-name g,debug-threads=on -pidfile /tmp/g.pid -m 64 -numa node,memdev=m -object "
        f"{BACKENDS[backend]},id=m,size=64M,prealloc=on,host-nodes=1,policy=bind"
    )


def start_confined(lab, *how):
    return lab.run(confined(*how))


def denials(lab):
    return lab.run("dmesg | grep DENIED | grep -E 'comm=.prealloc|hugepages|/sys/devices/system'")[
        1
    ]


def about_guest(lab, name):
    return lab.sh(f"cat /proc/$(cat g.pid)/{name}")


@pytest.mark.parametrize("backend", BACKENDS)
def test_with_the_drop_in_our_workers_fill(lab, backend):
    status, said = start_confined(lab, "full", backend)
    assert status == 0 and len(said.splitlines()) == 1, said
    assert about_guest(lab, "attr/current") == "full (enforce)\n"
    assert "filled 64 MiB" in said and lab.is_filled_in_place() == (backend != "shared")
    assert (lab.pages(), lab.settled_masks()) == ([{1: 32}], [{4}])
    assert denials(lab) == ""


def test_a_guest_may_trace_only_its_own_processes(lab):
    def may_trace(profile):
        opening = f'printf "changeprofile {profile}" >/proc/self/attr/current; true </proc/$0/mem'
        user = "/usr/bin/setpriv --reuid 9 --regid 9 --clear-groups"
        return lab.run(f"{user} /.busybox/sh -ec '{opening}' $(cat g.pid)")[0] == 0

    assert start_confined(lab, "full", "file")[0] == 0
    assert (may_trace("full"), may_trace("other")) == (True, False)


def test_with_a_drop_in_that_lacks_the_rule_to_trace_qemu_preallocates(lab):
    status, said = start_confined(lab, "older", "file")
    assert status == 0 and "cannot be traced" in said
    assert not lab.is_filled_in_place() and lab.pages() == [{1: 32}]


class Drivers(Qtest):
    """Plays the drivers of a guest in the lab, and asks its monitor, through FIFOs."""

    def __init__(self, lab):
        self.lab = lab
        self.arguments = "-qtest pipe:/tmp/g.qtest -qtest-log none -qmp pipe:/tmp/g.qmp"
        lab.sh("for end in qtest.in qtest.out qmp.in qmp.out; do mkfifo -m 666 g.$end; done")

    def __call__(self, *words):
        line = " ".join(map(str, words))
        answer = self.lab.sh(f"echo '{line}' >g.qtest.in; head -n 1 g.qtest.out").split()
        assert answer[0] == "OK", answer
        return int(answer[1], 0) if answer[1:] else None

    def qmp(self, command, **arguments):
        said = self.lab.sh(
            f"echo '{json.dumps({'execute': command, 'arguments': arguments})}' >g.qmp.in\n"
            "grep -m 1 -E '^.\"(return|error)' g.qmp.out"
        )
        assert "return" in said, said


@pytest.fixture
def start_like_libvirt(lab):
    """With settings for the launcher, and without -daemonize. Returns the guest's drivers."""
    config = "/etc/qemu-prealloc/config.toml"

    def start(backend, settings, more=""):
        drivers = Drivers(lab)
        command = confined("full", backend).replace("-daemonize", drivers.arguments)
        lab.sh(f"printf '\\n{settings}' >>{config}\n{command}{more} >g.err 2>&1 &")
        drivers.qmp("qmp_capabilities")
        return drivers

    lab.sh(f"cp {config} config; echo 0 >/proc/sys/kernel/printk_ratelimit")
    yield start
    lab.sh(f"cp config {config}; rm g.qtest.* g.qmp.*")


def reserved(lab):
    return int(lab.sh("cat /sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_drop_in_covers_a_background_fill(lab, start_like_libvirt, backend):
    start_like_libvirt(backend, "background-fill = true", " -S")
    eventually(lambda: "is complete" in lab.sh("cat g.err"))
    assert about_guest(lab, "attr/current") == "full (enforce)\n"
    assert warnings_in(lab.sh("cat g.err")) == []
    assert (lab.pools("free"), denials(lab)) == ({0: 64, 1: 32}, "")


@pytest.mark.parametrize("behind", ["false", "true"], ids=["cold", "background"])
def test_the_drop_in_covers_a_balloon_and_an_unplugged_dimm(lab, start_like_libvirt, behind):
    drivers = start_like_libvirt(
        "file",
        f"background-fill = {behind}",
        f" -m 64,slots=1,maxmem=1G -device virtio-balloon-pci,addr={SLOT} -object "
        f"{BACKENDS['file']},id=d,size=32M,prealloc=on,host-nodes=0,policy=bind "
        "-device pc-dimm,id=dimm,memdev=d",
    )
    eventually(lambda: lab.pools("free"), {0: 48, 1: 32})
    drivers.qmp("device_del", id="dimm")
    drivers.eject_dimm(0)
    drivers.qmp("object-del", id="d")
    eventually(lambda: (lab.pools("free"), reserved(lab)), ({0: 64, 1: 32}, 0))
    drivers.inflate_balloon(32 * MIB, 4 * MIB)
    eventually(lambda: lab.pools("free"), {0: 64, 1: 34})
    assert denials(lab) == ""


def test_the_drop_in_covers_the_lock_that_is_held_for_qemu(lab, start_like_libvirt):
    start_like_libvirt("file", "", ",prealloc=off -S")
    eventually(lambda: lab.run(f"flock -n {lab.pool(1).rpartition('/')[0]} true")[0], 0)
    assert (reserved(lab), denials(lab)) == (32, "")


def test_the_drop_in_covers_the_service(lab):
    lab.serve("--group 9")
    lab.sh("qemu-prealloc warm --size 64M --node 1 --pin none")
    lab.forget_zeroings()
    status, said = start_confined(lab, "full", "shared")
    assert status == 0 and len(said.splitlines()) == 1, said
    assert (lab.pages(), lab.zeroings(), lab.settled_masks()) == ([{1: 32}], [], [{4}])
    lab.stop("service")
    lab.sh("rm /run/qemu-prealloc/socket")


@pytest.mark.parametrize("configured", [True, False], ids=["config", "no-config"])
def test_with_only_the_rule_to_run_the_guest_still_starts(lab, configured):
    lab.sh("" if configured else "mv /etc/qemu-prealloc /etc/aside")
    status, said = start_confined(lab, "least", "file")
    lab.sh("" if configured else "mv /etc/aside /etc/qemu-prealloc")
    assert status == 0 and "starting QEMU unchanged" in said and "Permission denied" in said
    assert about_guest(lab, "attr/current") == "least (enforce)\n"
    assert lab.pages() == [{1: 32}]


def test_with_only_that_rule_a_memfd_guest_fares_as_under_plain_qemu(lab):
    status, said = start_confined(lab, "least", "memfd", "/usr/bin")
    lab.stop()
    wrapped_status, wrapped_said = start_confined(lab, "least", "memfd")
    assert (wrapped_status, wrapped_said.splitlines()[1:]) == (status, said.splitlines())


def test_without_any_rule_the_wrapper_may_not_run(lab):
    status, said = start_confined(lab, "none", "file")
    assert status != 0 and "Permission denied" in said


def test_doctor_notices_a_missing_drop_in_and_its_remedies_work(lab):
    def findings():
        report = json.loads(lab.run("/usr/bin/qemu-prealloc doctor --json")[1])
        return [finding for finding in report["findings"] if finding["check"] == "apparmor"]

    missing = findings()
    reads_drop_ins = "libvirt-qemu.d>" in (POLICY / "abstractions/libvirt-qemu").read_text()
    assert [finding["level"] for finding in missing] == ["problem"] * (1 if reads_drop_ins else 2)
    lab.sh("\n".join(finding["remedy"] for finding in missing))
    assert [finding["level"] for finding in findings()] == ["ok"]
