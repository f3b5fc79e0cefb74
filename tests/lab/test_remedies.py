"""Makes each fault, runs the remedy that is printed for it, and sees the fault gone."""
import json

import pytest
from harness import PROJECT, memory
from host_lab import AS_QEMU, CONFIG, HostLab
from labs import TRACE, in_cgroup, shared_cell
from remedies import doctors, launchers

POOLS = {0: 16, 1: 16}
ADMITTED = '[service]\nguest-group = "libvirt-qemu"\n'
MAIN_PID = "$(systemctl show -P MainPID qemu-prealloc)"
AS_USER = "/usr/bin/setpriv --reuid u --regid u --clear-groups"
LIBVIRTS = "-S -chardev null,id=charmonitor"


@pytest.fixture(scope="module")
def booted():
    files = {
        # As in libvirt 9, which has no directory of drop-ins.
        "/etc/apparmor.d/abstractions/libvirt-qemu": b"include <local/abstractions/libvirt-qemu>\n",
        "/etc/apparmor.d/local/abstractions/libvirt-qemu": b"",
        "/usr/share/qemu-prealloc/apparmor": (PROJECT / "tools/packaging/apparmor").read_bytes(),
        # These stand for the operator, who makes the edit that is asked for and knows the password.
        "/usr/bin/editor": b'#!/bin/sh\nsed -i "$EDIT" "$1"\n',
        "/usr/bin/sudo": b'#!/bin/sh\nexec "$@"\n',
        "/etc/systemd/system/qemu-prealloc.service.d/a.conf": b"[Unit]\nStartLimitIntervalSec=0\n",
        # No QEMU runs here, and the real one takes seconds to tell doctor its version.
        "/usr/local/bin/qemu-system-x86_64": b"#!/bin/sh\necho QEMU emulator version 7.2.0\n",
    }
    lab = HostLab(["install", "taskset"], files)
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def as_shipped(lab):
    lab.run("chmod 1777 /dev/hugepages")
    yield
    lab.sh(f"[ ! -e /run/qemu-prealloc ] || systemctl stop qemu-prealloc; : >{CONFIG}")


def output(lab, script, tries=5):
    """On a busy host, the lab's service can be slower than a client's patience."""
    said = lab.run(script)[1]
    return output(lab, script, tries - 1) if "did not answer" in said and tries > 1 else said


def ills(lab, check, command="qemu-prealloc doctor", front="", tries=5):
    findings = json.loads(output(lab, f"{front} {command} --json", tries))["findings"]
    return [each for each in findings if each["check"] == check and each["level"] != "ok"]


def test_doctor_on_an_empty_pool_a_missing_mount_and_apparmor(lab):
    lab.set_pools({})
    lab.sh("umount /dev/hugepages; rmdir /dev/hugepages")
    findings = json.loads(lab.run("qemu-prealloc doctor --json")[1])["findings"]
    lab.sh(doctors("mount_hugetlbfs", findings))
    lab.sh(doctors("install_drop_in", findings))
    lab.sh(doctors("include_drop_in", findings))
    lab.sh(doctors("reserve_pages", findings))
    assert sum(lab.pools().values()) > 512 and "hugetlbfs" in lab.sh("grep /dev/huge /proc/mounts")
    after = json.loads(lab.run("qemu-prealloc doctor --json")[1])["findings"]
    assert {f["level"] for f in after if f["check"] in ("pools", "mounts", "apparmor")} == {"ok"}


def test_doctor_on_a_node_without_pages_and_a_cgroups_limit(lab):
    lab.set_pools({0: 16})
    lab.sh(doctors("match_pool", ills(lab, "pools")))
    assert lab.pools() == POOLS
    lab.sh(in_cgroup("machine", "hugetlb.2MB.max=4M"))
    lab.sh(doctors("lift_cgroup_limit", ills(lab, "cgroup")))
    assert ills(lab, "cgroup") == [] == ills(lab, "pools")


def test_doctor_on_what_a_user_cannot_reach(lab):
    doctor, folder = "qemu-prealloc doctor --user u", '"/mnt/it\'s private"'
    lab.sh(
        f"mkdir -p {folder}/pages; mount -t hugetlbfs none {folder}/pages; chmod 700 {folder}; "
        f"chmod 1777 /dev/hugepages; chmod 600 {CONFIG}"
    )
    findings = ills(lab, "permissions", doctor)
    lab.sh(doctors("open_file", findings))
    lab.sh(doctors("open_directory", findings))
    lab.sh(doctors("open_to_group", ills(lab, "permissions", doctor)))
    lab.sh(f"{AS_USER} sh -ec 'cat {CONFIG}; touch \"$0\"' {folder}/pages/file")
    as_root = doctors("check_as_root", ills(lab, "permissions", doctor, AS_QEMU))
    assert as_root.endswith(" --user u") and ills(lab, "permissions", as_root) == []
    lab.sh(f"umount {folder}/pages")


def test_doctor_on_yama(lab):
    def about_yama():
        found = ills(lab, "tracing", "qemu-prealloc doctor --user u")
        return [finding for finding in found if "Yama" in finding["message"]]

    lab.sh("mkdir -p /etc/sysctl.d; echo 2 >/proc/sys/kernel/yama/ptrace_scope")
    lab.sh(doctors("lower_ptrace_scope", about_yama()))
    assert about_yama() == []


def test_doctor_on_the_configuration(lab):
    lab.write(CONFIG, "pni = 'numa'\n")
    lab.sh("export EDIT=s/pni/pin/; " + doctors("edit_configuration", ills(lab, "configuration")))
    assert ills(lab, "configuration") == []


@pytest.mark.parametrize("groups", ["", "group = 9\nguest-group = 0\n"], ids=["shipped", "others"])
def test_doctor_on_guests_that_cannot_reach_the_service(lab, groups):
    lab.write(CONFIG, f"[service]\n{groups}")
    lab.sh("systemctl start qemu-prealloc")
    [finding] = ills(lab, "service")
    line = finding["message"].partition("; set ")[2].removesuffix(" under [service]")
    assert line == 'guest-group = "libvirt-qemu"'
    as_root = doctors("check_as_root", ills(lab, "service", front=AS_QEMU))
    edit = f"/^guest-group/d; /^.service/a {line}"
    lab.sh(f"export EDIT='{edit}'; " + doctors("admit_guests", [finding]))
    assert ills(lab, "service", as_root) == []
    assert "from the service" in launch(lab, "-m 16" + shared_cell("m", 16), front=AS_QEMU)


def test_doctor_on_keeping_warm_with_no_service(lab):
    lab.write(CONFIG, "keep-warm = true\n" + ADMITTED)
    lab.sh(doctors("start_service", ills(lab, "service")))
    assert ills(lab, "service") == []
    lab.sh("systemctl disable qemu-prealloc")


def test_doctor_on_a_service_that_hangs(lab):
    lab.write(CONFIG, ADMITTED)
    lab.sh(f"systemctl start qemu-prealloc; kill -STOP {MAIN_PID}")
    lab.sh(doctors("restart_service", ills(lab, "service", tries=1)))
    assert ills(lab, "service") == []


def test_doctor_on_stock_under_proxmox(lab):
    lab.write(CONFIG, "keep-warm = true\n")
    warm = "qemu-prealloc warm --size 16M"
    lab.sh("mkdir -p /usr/share/perl5/PVE; touch /usr/share/perl5/PVE/QemuServer.pm")
    output(lab, f"systemctl start qemu-prealloc; {warm}")
    lab.sh("export EDIT=s/true/false/; " + doctors("stop_keeping_warm", ills(lab, "proxmox")))
    assert lab.pools("free") == POOLS
    output(lab, warm)
    lab.sh(doctors("drain_stock", ills(lab, "proxmox")))
    assert lab.pools("free") == POOLS and ills(lab, "proxmox") == []


def launch(lab, args, options="", front=""):
    """What a launch says. `true` stands for QEMU, as the pages are all taken before it runs."""
    return output(lab, f"echo >{TRACE}/trace; {front} qemu-prealloc {options} true {args}")


def assert_fills(lab, pages, *args, **kwargs):
    [line] = launch(lab, *args, **kwargs).splitlines()
    assert len(lab.zeroings()) == pages, line


def test_too_few_pages(lab):
    guest = "-m 48" + shared_cell("m", 48, "bind 1")
    _, command = launchers("add_pages", launch(lab, guest))
    assert_fills(lab, 24, guest, "--grow-pool")
    lab.set_pools(POOLS)
    lab.sh(command)
    assert_fills(lab, 24, guest)


def test_pages_that_are_held_by_a_service_which_the_guest_cannot_reach(lab):
    guest = "-m 32" + shared_cell("m", 32, "bind 1")
    output(lab, "systemctl start qemu-prealloc; qemu-prealloc warm --size 32M --node 1")
    launchers("service_out_of_reach", launch(lab, guest, front=AS_QEMU))
    lab.sh("qemu-prealloc drain")
    launch(lab, guest, front=AS_QEMU)
    assert [event.node for event in lab.zeroing_events()] == [1] * 16


def test_a_cgroups_limit_on_hugepages(lab):
    guest, enter = "-m 16" + shared_cell("m", 16), "echo $$ >/sys/fs/cgroup/small/vm/cgroup.procs;"
    lab.sh(in_cgroup("small", "hugetlb.2MB.max=4M"))
    lab.sh("echo {} > {}".format(*launchers("cgroup_short", launch(lab, guest, front=enter))))
    assert_fills(lab, 8, guest, front=enter)


def test_mounts_that_are_small_or_of_the_wrong_kind(lab):
    guest = " ".join(memory("shared", 16, path="/mnt/huge"))
    lab.sh("mkdir -p /mnt/huge; mount -t tmpfs -o size=4M none /mnt/huge")
    said = launch(lab, guest)
    launchers("not_on_hugetlbfs", said)
    [size] = launchers("tmpfs_short", said)
    lab.sh(f"mount -o remount,size={size}M /mnt/huge; fallocate -l 16M /mnt/huge/f; rm /mnt/huge/f")
    assert "tmpfs" not in launch(lab, guest)
    assert "hugetlbfs" not in launch(lab, guest, "--hugepages 2M")
    lab.sh("umount /mnt/huge; mount -t hugetlbfs -o size=4M none /mnt/huge")
    [size] = launchers("mount_short", launch(lab, guest))
    lab.sh(f"umount /mnt/huge; mount -t hugetlbfs -o size={size} none /mnt/huge")
    assert_fills(lab, 8, guest)
    lab.sh("umount /mnt/huge")


def test_the_limit_on_locked_memory(lab):
    guest = "-m 16 -overcommit mem-lock=on" + shared_cell("m", 16)
    launchers("lock_limit_short", launch(lab, guest, front=f"ulimit -l 64; {AS_QEMU}"))
    assert_fills(lab, 8, guest, front=f"ulimit -l 64; ulimit -l unlimited; {AS_QEMU}")


def test_a_fill_that_emulatorpin_confines(lab):
    guest = f"{LIBVIRTS} -m 32" + shared_cell("m", 32, "bind 1")
    masked = "taskset -c 4"
    launchers("fill_masked", launch(lab, guest, "--pin none", masked))
    lab.write(CONFIG, 'fill-cpus = "all"\n')
    assert_fills(lab, 16, guest, "--pin none", masked)

    confined = f"echo $$ >/sys/fs/cgroup/narrow/vm/cgroup.procs; {AS_QEMU}"
    lab.sh(in_cgroup("narrow", "cpuset.cpus=4"))
    lab.write(CONFIG, ADMITTED)
    said = launch(lab, guest, "--pin none", confined)
    launchers("fill_confined", said)
    lab.sh(said.partition("lift that: ")[2].splitlines()[0])
    assert_fills(lab, 16, guest, "--pin none", confined)


@pytest.mark.parametrize("front", ["taskset -c 4", "echo $$ >/sys/fs/cgroup/few/vm/cgroup.procs;"])
def test_only_a_wider_emulatorpin_helps_a_fill_that_is_qemus_own(lab, front):
    guest = f"{LIBVIRTS} -m 32" + shared_cell("m", 32, "bind 1")
    lab.sh(in_cgroup("few", "cpuset.cpus=4"))
    [cpus] = launchers("widen_emulatorpin", launch(lab, guest, "--pin none --no-handover", front))
    wider = f"taskset -c {cpus.split()[1]}"
    assert "emulatorpin" not in launch(lab, guest, "--pin none --no-handover", wider)
