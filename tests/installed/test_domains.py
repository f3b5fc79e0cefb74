"""The commands that take libvirt's domains by name, against a real libvirtd."""
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import eventually, mapped_pages, pages_in_use, pool
from remedies import launchers
from virt import BOUND, FILE, MEMFD, PLAIN, SHARED, WRAPPER, domain_xml, on, stock, virsh

POOL = Path("/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")
ODD = "-a b'c\"d,$(e)&é"
NOBODY = {"user": "nobody", "group": "nogroup", "extra_groups": []}


def command(*words, status=0, **options):
    result = subprocess.run(
        ["qemu-prealloc", *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def planned(*words, status=0):
    return json.loads(command("plan", "--json", *words, status=status).stdout)


def verdicts(forecast):
    return {each["name"]: each["verdict"] for each in forecast["domains"]}


def definition(name):
    return on(name, "dumpxml", "--inactive", "--security-info")


def emulator_in(xml):
    return re.search("<emulator>(.*)</emulator>", xml)[1]


def pid_of(name):
    uuid = re.search("<uuid>(.*)</uuid>", definition(name))[1]
    [state] = [p for p in Path("/run/libvirt/qemu").glob("*.xml") if uuid in p.read_text()]
    return int(re.search(r"<domstatus .*pid='(\d+)'", state.read_text())[1])


def is_filled_by_us(name):
    return '"prealloc":false' in Path(f"/proc/{pid_of(name)}/cmdline").read_text()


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


def test_warm_and_bench_take_a_domain(add, configure, tmp_path):
    configure('[service]\nguest-group = "libvirt-qemu"\n[guest."*"]\nthreads = 1\n')
    add(ODD, emulator=WRAPPER, extra=SHARED + BOUND)
    small = tmp_path / "small.xml"
    small.write_text(domain_xml("small", pages=2))
    with subprocess.Popen(["qemu-prealloc", "serve"], stderr=subprocess.PIPE, text=True) as service:
        try:
            assert "listening" in service.stderr.readline()
            command("warm", "--domain", ODD)
            assert stock() == [(ODD, "ready")]
            add("unwrapped", pool("free") + 1)
            said = command("plan", "--domain", "unwrapped", "--xml", small, status=125).stdout
            assert launchers("stock_out_of_reach", said) == ()
            assert on("unwrapped", "start", check=False).returncode != 0
            used = pages_in_use()
            on(ODD, "start")
            assert stock() == [] and pages_in_use() == used and mapped_pages(pid_of(ODD)) == 16
        finally:
            service.terminate()
    (tmp_path / "g.xml").write_text(on(ODD, "dumpxml"))  # of a running domain
    report = command("bench", "start", "--runs", 1, "--json", "--xml", tmp_path / "g.xml").stdout
    assert {"cold", "warm", "cold-with"} <= {case["name"] for case in json.loads(report)["cases"]}


def test_a_domain_is_named_alike_to_every_command(add):
    add("db-1")
    assert (
        planned("db-1")
        == planned("--domain", "db-1")
        == json.loads(command("plan", "db-1", "--json").stdout)
    )
    assert "no domain 'db-2'" in command("plan", "db-2", status=125).stderr
    assert "no domain 'db-2'" in command("warm", "db-2", status=125).stderr
    assert command("enable", "--domain", "db-1").stdout.startswith("db-1: definition changed")
    on("db-1", "start")
    for words in (["db-1"], ["--domain", "db-1"], ["--domain=db-1"]):
        assert "db-1 (PID" in command("status", *words, "--sample", "0.01").stdout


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


@pytest.mark.parametrize(
    "words, message",
    [
        (["enable", "g", "absent"], "has no domain 'absent'; 'virsh list --all'"),
        (["plan", "--domain", "a\nb"], r"has no domain 'a\x0ab'"),
        (["warm", "--domain", "g", "--domain", "g"], "takes one --domain"),
        (["enable"], "either the names of domains, or --all"),
        (["disable", "g", "--all"], "either the names of domains, or --all"),
        (["plan", "--domain", "g", "qemu-kvm"], "each after its own --domain"),
        (["plan", "--xml", "absent.xml"], "No such file"),
        (["plan", "--xml", "broken.xml"], "broken.xml: line 2 is not XML"),
        (["plan", "--xml", "network.xml"], "root element is not <domain>"),
        (["bench", "start", "--xml", "bare.xml"], "bare.xml: cannot get its command line"),
        (["plan", "--xml", "entity.xml"], "DOCTYPE"),
        (["plan", "--xml", "/dev/zero"], "over the limit of 1 MiB"),
        (["enable", "--all", "-connect"], "unknown option"),
        (["enable", "--all", "--connect", "test:///default"], "not libvirt's QEMU driver"),
        (["enable", "g", "--connect", "qemu:///system?socket=down"], "systemctl start libvirtd"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(add, tmp_path, words, message):
    before = definition(add("g"))
    (tmp_path / "broken.xml").write_text("<domain>\n<name></domain>")
    (tmp_path / "network.xml").write_text("<network/>")
    (tmp_path / "bare.xml").write_text("<domain type='qemu'/>")
    (tmp_path / "entity.xml").write_text("<!DOCTYPE d [<!ENTITY e 'e'>]><domain>&e;</domain>")
    result = command(*words, status=125, cwd=tmp_path)
    assert result.stdout == "" and result.stderr.count("\n") == 1 and message in result.stderr
    assert definition("g") == before


def test_no_permission_and_another_host_are_explained():
    with socket.socket(socket.AF_UNIX) as private:
        private.bind("/run/private-socket")
        private.listen()
        os.chmod("/run/private-socket", 0o700)
        uri = {
            "PATH": "/usr/bin",
            "LIBVIRT_DEFAULT_URI": "qemu:///system?socket=/run/private-socket",
        }
        refused = command("enable", "--all", status=125, env=uri, **NOBODY)
    assert "run this as root, or as a member of the group libvirt" in refused.stderr
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = f"qemu+tcp://127.0.0.1:{server.getsockname()[1]}/system"
        assert "names a host" in command("plan", "--all", "--connect", remote, status=125).stderr


def test_an_embedded_driver_will_do(nothing_left_behind, tmp_path):
    root = Path("/run/embedded")
    (root / "etc/qemu").mkdir(parents=True)
    (root / "etc/qemu.conf").write_text('stdio_handler = "file"\nsecurity_driver = "none"\n')
    shutil.copytree("/var/cache/libvirt/qemu", root / "cache/qemu")  # which spares it a probe
    (root / "etc/qemu/e.xml").write_text(domain_xml("e", extra=MEMFD))
    connect = ["--connect", f"qemu:///embed?root={root}"]
    assert planned(*connect, "--domain", "e")["backends"][0]["shares"][0]["pages"] == 16
    for verb, emulator in (("enable", WRAPPER), ("disable", PLAIN)):
        command(verb, "e", *connect)
        assert emulator_in((root / "etc/qemu/e.xml").read_text()) == emulator


def test_names_complete_as_data(add):
    add(ODD)
    add("plain")

    def complete(*words):
        script = (
            '. /usr/share/bash-completion/completions/qemu-prealloc; COMP_WORDS=("$@"); '
            'COMP_CWORD=$(($# - 1)); _qemu_prealloc "$1" "${@: -1}" "${@: -2:1}"; '
            "eval \"printf '%s\\n' ${COMPREPLY[*]}\""
        )
        shell = ["bash", "-c", script, "bash", "qemu-prealloc", *words]
        return set(subprocess.check_output(shell, text=True).splitlines())

    assert complete("warm", "--domain", "") == complete("enable", "--", "") == {ODD, "plain"}
    assert complete("disable", "p") == {"plain"}
