"""`enable` and `disable`, against a real libvirtd."""
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from domains import ODD, command, definition, emulator_in, is_filled_by_us, planned, verdicts
from harness import eventually, pages_in_use, pool
from virt import BOUND, FILE, MEMFD, PLAIN, WRAPPER, domain_xml, on, virsh


def test_a_host_is_predicted_rolled_out_and_rolled_back(add):
    free = pool("free")
    secret = "<graphics type='vnc' passwd='s3cret'><listen type='none'/></graphics>"
    notes = (
        "<description> a &lt; b\n c </description><metadata><x:y xmlns:x='z'> é </x:y></metadata>"
    )
    names = [
        add(ODD, extra=FILE + notes),
        add("b-running", emulator="/usr/bin/kvm"),
        add("c-saved", extra=MEMFD + BOUND, devices=secret),
        add("d-large", free - 80, emulator="/usr/bin/../bin/qemu-system-x86_64"),
        add("e-too-much", 40),
        add("f-the-rest", 32, extra=MEMFD),
        add("g-ordinary", extra=""),
    ]
    on("b-running", "start")
    on("c-saved", "start")
    on("c-saved", "managedsave")
    files = {path: path.read_bytes() for path in Path("/etc/libvirt/qemu").glob("*.xml")}
    before = {name: definition(name) for name in names}
    assert len(files) == len(names) and "s3cret" in before["c-saved"]

    def saved():
        return on("c-saved", "managedsave-dumpxml", "--security-info")

    def predict_and_start():
        forecast = planned("--all", status=125)
        assert verdicts(forecast) == {name: "starts" for name in names} | {
            "b-running": "running",
            "e-too-much": "fails",
        }
        assert [(p["free"], p["short"]) for p in forecast["pools"]] == [(free - 16, 40)]
        assert forecast["boot_parameters"] == f"hugepagesz=2M hugepages={pool('nr') + 40}"
        stopped = [each for each in forecast["domains"] if each["verdict"] != "running"]
        for each in stopped:
            used = pages_in_use()
            started = on(each["name"], "start", check=False).returncode == 0
            assert started == (each["verdict"] == "starts")
            eventually(pages_in_use, used + sum(part["pages"] for part in each["pages"]))
        assert on("c-saved", "domstate", "--reason").strip() == "running (restored)"
        wrapped = is_filled_by_us("c-saved")
        on("c-saved", "managedsave")
        for name in set(names) - {"b-running", "c-saved", "e-too-much"}:
            on(name, "destroy")
        eventually(lambda: pool("free"), free - 16)
        return wrapped

    save = saved()
    dry = command("enable", "--all", "--dry-run").stdout
    assert dry.count("would change") == len(names) + 1
    assert {name: definition(name) for name in names} == before and saved() == save

    said = command("enable", "--all").stdout
    assert re.findall(r"(\S+): needs a restart", said) == ["b-running"]
    for name, xml in before.items():
        link = Path(WRAPPER).with_name(Path(emulator_in(xml)).name)
        assert definition(name) == xml.replace(emulator_in(xml), str(link))
    assert saved() == save.replace(PLAIN, WRAPPER)
    assert "changed" not in command("enable", "--all").stdout
    assert predict_and_start()

    save = saved()
    assert "needs a restart" not in command("disable", "--all").stdout
    assert "changed" not in command("disable", "--all").stdout
    assert {name: definition(name) for name in names} == before
    assert {path: path.read_bytes() for path in files} == files
    assert saved() == save.replace(WRAPPER, PLAIN)
    assert not list(Path("/var/lib/qemu-prealloc-emulators").iterdir())
    assert not predict_and_start()


def test_a_new_q35_domain_is_enabled_at_the_first_try(add, tmp_path):
    agent = "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>"
    (tmp_path / "m.xml").write_text(
        "<domain type='qemu'><name>m</name><memory unit='MiB'>32</memory>"
        "<os><type arch='x86_64' machine='q35'>hvm</type></os>"
        f"<devices><emulator>{PLAIN}</emulator>{agent}</devices></domain>"
    )
    virsh("define", tmp_path / "m.xml")
    before = definition("m")
    command("enable", "m")
    after = definition("m")
    assert emulator_in(after) == WRAPPER
    assert sorted(after.replace(WRAPPER, PLAIN).splitlines()) == sorted(before.splitlines())


def test_what_cannot_be_switched_is_named(add, configure, tmp_path):
    other = Path("/usr/lib/other/qemu-system-x86_64")
    other.parent.mkdir(exist_ok=True)
    other.write_text(f'#!/bin/sh\nexec {PLAIN} "$@"\n')
    other.chmod(0o755)
    add("other", emulator=other)
    add("-g")
    (tmp_path / "snapshot.xml").write_text(
        "<domainsnapshot><name>old one</name><state>shutoff</state><creationTime>1</creationTime>"
        + definition("-g")
        + "</domainsnapshot>"
    )
    on("-g", "snapshot-create", "--xmlfile", tmp_path / "snapshot.xml", "--redefine")
    (tmp_path / "passing.xml").write_text(domain_xml("passing"))
    virsh("create", tmp_path / "passing.xml")

    # It is libvirt's PATH that the wrapper searches, and not this one.
    said = command("enable", "--all", env={"PATH": f"{other.parent}:/usr/bin"}).stdout
    assert f"other: definition left alone: the wrapper would run {PLAIN}, not {other}" in said
    assert "passing: left alone: it is transient" in said
    assert "-g: not reached: snapshot 'old one'" in said
    command("enable", "other", status=125)
    assert [emulator_in(definition(name)) for name in ("other", "-g")] == [str(other), WRAPPER]

    configure(f'qemu = "{other}"\n')
    command("enable", "other", "--connect", "qemu:///system")
    command("disable", "--", "other", "-g")
    assert [emulator_in(definition(name)) for name in ("other", "-g")] == [str(other), PLAIN]


def test_many_domains_take_one_connection_and_survive_an_interrupt(add, tmp_path):
    for number in range(200):
        (tmp_path / f"{number}.xml").write_text(domain_xml(f"g{number:03}", pages=1))
    virsh("; ".join(f"define {tmp_path}/{number}.xml" for number in range(200)))
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=execve", "-o", tmp_path / "trace"]
    output = subprocess.check_output([*trace, "qemu-prealloc", "plan", "--all", "--json"])
    assert json.loads(output)["pools"][0]["wanted"] == 200
    assert (tmp_path / "trace").read_text().count("execve(") == 2

    def files():
        return {path: path.read_text() for path in Path("/etc/libvirt/qemu").glob("*.xml")}

    before = files()
    for number in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen(
            ["qemu-prealloc", "enable", "--all"], stdout=subprocess.PIPE, start_new_session=True
        ) as enabling:
            while b"changed" not in enabling.stdout.readline():
                assert enabling.poll() is None
            os.killpg(enabling.pid, number)
    assert 2 <= sum(WRAPPER in text for text in files().values()) < 200
    command("disable", "--all")
    command("disable", "--all")  # libvirt may have been finishing a change during the first
    assert files() == before
