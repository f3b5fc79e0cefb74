"""What `plan` and `doctor` foresee for the domains of a real libvirtd."""
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from domains import command, definition, pid_of, planned, verdicts
from harness import eventually, mapped_pages, pool
from remedies import launchers
from virt import FILE, PLAIN, WRAPPER, on

POOL = Path("/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")


def test_the_remedy_makes_them_all_fit_and_no_less_would(add):
    names = [add("a", pool("free") - 8, emulator=WRAPPER), add("b", emulator=WRAPPER)]
    words = ["plan", "--domain", "a", "--domain=b", "--domain", "a"]
    result = command(*words, status=125)
    assert result.stderr == "qemu-prealloc: 1 of 2 domains does not fit\n"
    assert "b: backend pc.ram needs 16 pages of 2 MiB on node 0, but 8 are free" in result.stdout
    [remedy] = re.findall(r"echo \d+ > \S+", result.stdout)
    size = int(POOL.read_text())
    try:
        subprocess.run(remedy, shell=True, check=True)
        assert "They all fit" in command(*words).stdout
        for name in names:
            on(name, "start")
        assert pool("free") == 0
        assert set(verdicts(planned("--all")).values()) == {"running"}
        assert planned("--domain", "a")["backends"][0]["action"] == "fill"  # its own pages count
    finally:
        for name in names:
            on(name, "destroy", check=False)
        eventually(lambda: pool("free"), pool("nr"))
        POOL.write_text(str(size))


def test_pins_and_the_configuration_count(add, configure):
    configure('[guest."p*"]\npin = "one-to-one"\n[guest.moved]\nhugepages = "2M"\n')
    pinned = "<cputune><vcpupin vcpu='0' cpuset='0'/><emulatorpin cpuset='1'/></cputune>"
    for name in ("p1", "p2"):
        add(name, extra=FILE + pinned, emulator=WRAPPER)
    add("moved", extra="", emulator=WRAPPER)
    alone = planned("--domain", "p1")
    assert alone["vcpus"] == [{"index": 0, "cpus": [0]}]
    assert alone["backends"][0]["shares"][0]["cpus"] == [1]
    assert "<emulatorpin>" in alone["warnings"][0]

    forecast = planned("--all", status=125)
    assert verdicts(forecast) == {"moved": "starts", "p1": "starts", "p2": "starts-unpinned"}
    assert forecast["cpu_shortages"] == [{"nodes": [0], "cpus": [0], "short": 1}]
    on("moved", "start")
    assert mapped_pages(pid_of("moved")) == forecast["domains"][0]["pages"][0]["pages"] == 16
    on("p1", "start")
    eventually(lambda: verdicts(planned("--all", status=125))["p2"], "starts-unpinned")
    assert planned("--domain", "p1")["vcpus"] == alone["vcpus"]


def test_a_domain_that_is_pinned_to_an_absent_cpu_is_told_which_there_are(add):
    pinned = FILE + "<cputune><vcpupin vcpu='0' cpuset='{}'/></cputune>"
    add("far", extra=pinned.format(900), emulator=WRAPPER)
    [problem] = planned("--domain", "far", status=125)["problems"]
    add("near", extra=pinned.format(*launchers("domain_cpus_unusable", problem)), emulator=WRAPPER)
    assert planned("--domain", "near")["problems"] == []


def test_devices_that_need_the_host_are_not_touched_and_do_not_stop_a_plan(add, tmp_path):
    script = tmp_path / "ifup"
    script.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    devices = f"""<interface type='ethernet'><script path='{script}'/></interface>
        <interface type='network'><source network='absent'/></interface>
        <disk type='volume'><source pool='absent' volume='v'/><target dev='vda'/></disk>
        <hostdev mode='subsystem' type='pci'>
          <source><address domain='0' bus='0xee' slot='0x1f' function='7'/></source></hostdev>"""
    add("g", devices=devices, extra=FILE + "<numatune><memory placement='auto'/></numatune>")
    assert on("g", "domxml-to-native", "qemu-argv", check=False).returncode != 0
    (tmp_path / "g.xml").write_text(definition("g"))
    plan = planned("--domain", "g")
    assert plan == planned("--xml", tmp_path / "g.xml")
    assert plan["backends"][0]["action"] == "fill" and "numad" in plan["warnings"][0]
    assert "vfio-pci,host=0000:ee:1f.7" in plan["argv"] and not (tmp_path / "ran").exists()


def test_a_plan_sees_vdpa_interfaces_and_nvme_disks(add):
    nic = "<interface type='vdpa'><source dev='/dev/vhost-vdpa-7'/></interface>"
    plan = planned("--domain", add("nic", extra="", devices=nic))
    assert [device["name"] for device in plan["devices"]] == ["vhost-vdpa-7"]
    assert plan["backends"][0]["action"] == "fill"

    disk = """<disk type='nvme'><driver name='qemu' type='raw'/><target dev='vda'/>
        <source type='pci' namespace='1'><address bus='0xee' slot='0x1f'/></source></disk>"""
    plan = planned("--domain", add("disk", extra="", devices=disk))
    assert [device["name"] for device in plan["devices"]] == ["0000:ee:1f.0"]
    assert "NVMe" in plan["backends"][0]["reason"]


def test_libvirts_own_line_is_planned_before_its_directory_exists(add):
    words = shlex.split(on(add("g"), "domxml-to-native", "qemu-argv"))
    [backend] = planned(*words[words.index(PLAIN) :])["backends"]
    assert (backend["action"], backend["shares"][0]["pages"]) == ("fill", 16)


def host_pages():
    """Of 2 MiB, that all the host's memory would make."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 21


@pytest.mark.parametrize("backing", ["<allocation mode='immediate'/>", "<locked/>"])
def test_ordinary_ram_that_is_resident_must_fit_too(add, backing):
    resident = f"<memoryBacking>{backing}</memoryBacking>"
    free = int(re.search(r"MemFree: +(\d+)", Path("/proc/meminfo").read_text())[1]) >> 11
    add("a", free // 2, resident)
    add("b", host_pages() - free // 2, resident)
    add("lazy", host_pages(), "")
    assert verdicts(planned("a", "b", status=125)) == {"a": "starts", "b": "fails"}
    assert planned("a", "lazy")["fits"]


def test_no_pool_is_advised_that_the_host_could_not_hold(add):
    for name in "ab":
        add(name, host_pages() * 3 // 4)
    said = command("plan", "--all", status=125).stdout
    assert "too small for them all, by" in said and "hugepages=" not in said and "echo" not in said
    assert planned("--all", status=125)["boot_parameters"] == ""


def test_doctor_names_idle_sections_and_unwrapped_domains_that_lock_their_ram(add, configure):
    def said():
        result = subprocess.run(["qemu-prealloc", "doctor", "--json"], capture_output=True)
        findings = json.loads(result.stdout)["findings"]
        return [f["message"] for f in findings if f["check"] == "domains" and f["level"] != "ok"]

    add("lazy", extra="")
    configure('[guest."la*"]\npin = "none"\n')
    assert said() == []
    address = "<source><address bus='0x81' slot='0' function='0'/></source>"
    add("gpu", extra="", devices=f"<hostdev mode='subsystem' type='pci'>{address}</hostdev>")
    add("locked", extra="<memoryBacking><locked/></memoryBacking>")
    configure('[guest.lasy]\npin = "none"\n')
    unwrapped, idle = said()
    assert unwrapped.endswith("lack the wrapper: gpu, locked") and '[guest."lasy"]' in idle
