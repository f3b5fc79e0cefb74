"""A host that has the program but not the module, mended by nothing but doctor's commands."""
import json

import pytest
from host_lab import CONFIG, WRAPPER
from numa_domains import define, domain_xml, vcpupins
from packages import NOTES
from remedies import doctors
from selinux_lab import MODULE, SelinuxLab, is_ours


@pytest.fixture(scope="module")
def booted(debian):
    shipped = {f"/usr/share/selinux/packages/{MODULE.name}": MODULE.read_bytes()}
    lab = SelinuxLab(debian, {**debian.files("var/lib/selinux"), **shipped})
    yield lab
    lab.close()


def findings(lab, launcher="/usr/bin/qemu-prealloc"):
    report = json.loads(lab.run(f"{launcher} doctor --json", 600)[1])
    return [finding for finding in report["findings"] if finding["check"] == "selinux"]


def test_without_the_module_the_hook_stops_no_domain(lab):
    define(lab, domain_xml(vcpupins(5, 1), emulator="/usr/bin/qemu-system-x86_64"))
    lab.denials()
    assert lab.try_to_start() == (0, "")
    assert lab.sh(f"cat {NOTES}/*") == "0 5\n1 1\n"
    assert [denial for denial in lab.denials() if is_ours(denial)] == []


def test_doctors_commands_let_a_guest_start_warm(lab):
    lab.sh("systemctl start qemu-prealloc")
    lab.define("plain", emulator="/usr/bin/qemu-system-x86_64")
    status, said = lab.run("qemu-prealloc enable plain", 600)
    assert status == 125 and "SELinux would not" in said
    assert WRAPPER not in lab.sh("virsh dumpxml plain")
    lab.define()
    status, said = lab.try_to_start()
    assert status != 0 and "Permission denied" in said

    found = findings(lab)
    assert found[0]["level"] == "problem"
    assert found[0]["remedy"] == doctors("load_policy_module", found)
    assert doctors("restore_label", found).endswith(" /usr/bin/qemu-prealloc")
    assert found[-1]["remedy"] == doctors("start_service_afresh", found)
    for finding in found:
        lab.sh(finding["remedy"], timeout=1800)
    assert [finding["level"] for finding in findings(lab)] == ["ok"]

    lab.denials()
    lab.sh("qemu-prealloc warm --size 32M --node 1")
    assert lab.try_to_start() == (0, "")
    assert (lab.pages(), lab.zeroings()) == ([{1: 16}], [])
    assert [denial for denial in lab.denials() if is_ours(denial)] == []
    lab.sh("qemu-prealloc enable plain", 600)
    assert WRAPPER in lab.sh("virsh dumpxml plain")

    lab.sh("systemctl stop qemu-prealloc")
    lab.serve()
    cure = doctors("replace_service", findings(lab))
    lab.sh(f"/bin/sh -c '{cure}'")  # busybox's shell would take its own tail
    assert [finding["level"] for finding in findings(lab)] == ["ok"]

    # A file that is moved keeps the label of the place that it came from.
    lab.sh(f"cp {CONFIG} /tmp/edited && mv /tmp/edited {CONFIG}")
    [moved] = findings(lab)
    assert moved["message"].startswith(f"{CONFIG} is labelled ")
    lab.sh(doctors("restore_label", [moved]))
    assert [finding["level"] for finding in findings(lab)] == ["ok"]


def test_doctor_offers_no_label_to_a_copy_that_the_module_does_not_know(lab):
    lab.sh("mkdir -p /opt/bin /opt/libexec; cp /usr/bin/qemu-prealloc /opt/bin")
    lab.sh("cp -r /usr/libexec/qemu-prealloc /opt/libexec")
    [finding] = findings(lab, "/opt/bin/qemu-prealloc")
    assert finding["level"] == "warning" and "under /usr or /usr/local" in finding["message"]
