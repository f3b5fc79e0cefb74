"""Starts made through virsh, with systemd as PID 1 running journald, libvirtd and the service."""
import json
import re
import runpy
from pathlib import Path

import pytest
from harness import MIB, eventually
from host_lab import AS_QEMU, CONFIG, WRAPPER, HostLab, libvirt_files
from labs import NESTED, cell
from numa_domains import plan_of, vcpupins
from remedies import launchers

POOLS = {0: 64, 1: 64}
DOMAIN = """<domain type='qemu'><name>{name}</name><memory unit='MiB'>{mib}</memory>
<memoryBacking><hugepages/>{access}</memoryBacking><numatune><memory nodeset='1'/></numatune>
<os><type arch='x86_64' machine='pc'>hvm</type><loader type='rom'>/halt</loader></os>
<features><tcg><tb-cache unit='MiB'>8</tb-cache></tcg></features>
<devices><emulator>{emulator}</emulator>
<controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"""


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    apparmor = runpy.run_path(str(Path(__file__).with_name("test_apparmor.py")))
    folder = tmp_path_factory.mktemp("policy") / "full"
    profile = apparmor["compiled_profile"](folder, "full", apparmor["DROP_IN"])
    lab = HostLab(["virsh", "journalctl", "aa-exec"], {**libvirt_files(), "/profile": profile})
    lab.sh("systemctl start systemd-journald")
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def no_guest_is_left(lab):
    yield
    lab.run("cp /run/libvirt/qemu/[cbw]*.pid .; systemctl stop qemu-prealloc")
    lab.stop()
    eventually(lambda: lab.pools("free"), POOLS)


def starts(lab, guest=""):
    lab.sh("journalctl --sync")
    return json.loads(lab.sh(f"qemu-prealloc history --json {guest}"))["starts"]


def test_history_shows_each_kind_of_start_made_through_virsh(lab):
    def start(name, mib=32):
        access = "<access mode='shared'/>" if name == "warm" else ""
        lab.write("domain.xml", DOMAIN.format(name=name, mib=mib, emulator=WRAPPER, access=access))
        lab.forget_zeroings()
        return lab.run(f"virsh -q 'define domain.xml; start --paused {name}'", timeout=400)

    lab.write(
        CONFIG, '[service]\nguest-group = "libvirt-qemu"\n[guest.behind]\nbackground-fill = true\n'
    )
    lab.sh("systemctl start libvirtd", timeout=300)
    assert start("cold") == (0, "") and len(lab.zeroings()) == 16
    assert start("behind") == (0, "")
    lab.sh("systemctl start qemu-prealloc")
    for _ in range(5):  # on a busy host the lab can be slower than a client's patience
        lab.run("qemu-prealloc drain; qemu-prealloc warm --size 32M --node 1")
        was_stocked = lab.pools("free")[1] == POOLS[1] - 48
        if was_stocked and start("warm") == (0, "") and lab.zeroings() == []:
            break
        lab.run("virsh 'destroy warm; undefine warm'")
    status, refusal = start("large", 512)

    # libvirt's probes of the wrapper are not among them.
    recorded = [
        s for s in starts(lab) if s["guest"] != "warm" or "answer" not in str(s["warnings"])
    ]
    assert [(s["guest"], s["kind"], s["size"] // MIB, s["user"]) for s in recorded] == [
        ("cold", "cold", 32, "libvirt-qemu"),
        ("behind", "background", 32, "libvirt-qemu"),
        ("warm", "warm", 32, "libvirt-qemu"),
        ("large", "refused", 512, "libvirt-qemu"),
    ]
    assert status != 0 and "needs 256 pages" in recorded[-1]["reason"] in refusal
    running = json.loads(lab.sh("qemu-prealloc status --json --sample 0.01"))["guests"]
    assert [(guest["wrapped"], guest["start"]) for guest in running] == [
        (True, start) for start in recorded[:3]
    ]
    for start in recorded[:3]:
        assert start["pid"] == int(lab.sh(f"cat /run/libvirt/qemu/{start['guest']}.pid"))
    assert 'recent_refusals{guest="large"} 1\n' in lab.sh("qemu-prealloc status --prometheus")


def test_a_guest_that_apparmor_confines_leaves_its_record(lab):
    lab.sh(
        "mount -t securityfs none /sys/kernel/security; "
        "dd if=/profile of=/sys/kernel/security/apparmor/.load bs=4M"
    )
    wrapped = NESTED.replace("qemu-system-x86_64", WRAPPER)
    lab.sh(
        f"{AS_QEMU} aa-exec --immediate -p full -- {wrapped} -name confined -pidfile /tmp/g.pid "
        f"-m 32 {cell('m', 32)}"
    )
    assert lab.sh("cat /proc/$(cat g.pid)/attr/current") == "full (enforce)\n"
    assert [(s["kind"], s["user"]) for s in starts(lab, "confined")] == [("cold", "libvirt-qemu")]


def define(lab, name, tuning, mib=32, access=""):
    xml = DOMAIN.format(name=name, mib=mib, emulator=WRAPPER, access=access)
    lab.write("domain.xml", re.sub("<numatune>.*</numatune>", tuning, xml))
    lab.sh("systemctl start libvirtd; virsh -q define domain.xml", 400)


def numatune(node):
    return f"<numatune><memory nodeset='{node}'/></numatune>"


def test_a_fit_that_holds_in_one_order_only_is_told(lab):
    define(lab, "db", numatune(0), 96)
    define(lab, "web", "", 96)
    said = lab.sh("qemu-prealloc plan db web", 400)
    assert launchers("order_matters", said) == () and "They all fit" not in said
    assert "db: warning: it is refused if web starts first" in said
    define(lab, "bound", numatune(1), 96)
    assert "They all fit" in lab.sh("qemu-prealloc plan db bound", 400)


def test_a_fill_from_another_node_is_called_that(lab):
    define(lab, "far", "<cputune><emulatorpin cpuset='0'/></cputune>" + numatune(1))
    assert "has all pages of node 1 zeroed from node 0; widen it" in lab.sh(
        "qemu-prealloc plan far", 400
    )


def test_pins_away_from_bound_memory_are_told_with_the_pins_to_give(lab):
    def said(cpuset):
        lab.run("virsh -q undefine apart", 400)
        define(lab, "apart", vcpupins(cpuset) + numatune(1))
        planned = plan_of(lab, "apart")["warnings"]
        lab.sh("virsh -q 'start apart; destroy apart'", 400)
        assert starts(lab, "apart")[-1]["warnings"] == planned
        return planned

    [warning] = said("0")
    assert said(re.search("give each vCPU a <vcpupin> within cpuset='(.*)'$", warning)[1]) == []
