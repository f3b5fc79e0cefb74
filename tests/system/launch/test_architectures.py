"""Machines and their vCPUs, held against the answers of each architecture's own QEMU."""
import json
import re
import shutil
import subprocess

import pytest
from harness import HUGE, LAUNCHER, fake_qemu, launcher, plan
from make_sysroot import make_sysroot

PAUSED = ["-nodefaults", "-display", "none", "-S", "-accel", "tcg,tb-size=16"]
FAMILIES = {
    "x86_64": "pc|q35|isapc|microvm",
    "aarch64": "virt|sbsa-ref",
    "arm": "virt",
    "ppc64": "pseries",
    "s390x": "s390-ccw-virtio",
    "riscv64": "virt|spike",
    "riscv32": "virt|spike",
    "loongarch64": "virt",
}


def qemu(target):
    if not shutil.which(f"qemu-system-{target}"):
        pytest.skip(f"needs qemu-system-{target}")
    return f"qemu-system-{target}"


def ask(argv, *commands):
    """The answers of a QEMU that ends after them. A command with a space is the human monitor's."""
    requests = [
        {"execute": "human-monitor-command", "arguments": {"command-line": command}}
        if " " in command
        else {"execute": command}
        for command in ("qmp_capabilities", *commands, "quit")
    ]
    result = subprocess.run(
        [*argv, *PAUSED, "-qmp", "stdio"],
        input="\n".join(map(json.dumps, requests)),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    replies = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    answers = [reply["return"] for reply in replies if "return" in reply]
    assert len(answers) > len(commands), result.stderr
    return answers[1:][: len(commands)]


def ram_blocks(argv):
    """Each block's name and length, and apart from them its page size."""
    (text,) = ask(argv, "info ramblock")
    rows = re.findall(r"^\s*(\S+)\s+(\d+ \w+)\s+0x\w+ (0x\w+)", text, re.MULTILINE)
    return {name: int(used, 16) for name, _, used in rows}, {name: page for name, page, _ in rows}


@pytest.mark.parametrize("target", FAMILIES)
def test_no_machine_is_given_a_wrong_ram_id(target):
    (machines,) = ask([qemu(target), "-M", "none"], "query-machines")
    checked = 0
    for machine in machines:
        for name in filter(None, (machine["name"], machine.get("alias"))):
            backends = plan(qemu(target), "-M", name, "-m", "64")["backends"]
            found = backends[0]["id"] if backends else ""
            if re.fullmatch(f"({FAMILIES[target]})(-.*)?", name):
                assert found == machine["default-ram-id"], name
                checked += 1
            else:
                assert found in ("", machine.get("default-ram-id")), name
    assert checked


@pytest.mark.parametrize(
    "target, args",
    [
        ("x86_64", ""),
        ("x86_64", "-M microvm"),
        ("aarch64", "-M virt"),
        ("aarch64", "-M virt-4.2 -m 64 -numa node,mem=32M -numa node,mem=32M"),
        ("aarch64", "-M sbsa-ref"),
        ("arm", "-M virt -m 0.0625G"),
        ("ppc64", ""),
        ("ppc64", "-M pseries-5.0 -m 256 -numa node,mem=256M"),
        ("s390x", ""),
        ("s390x", "-M s390-ccw-virtio-4.2 -m 1025"),
        ("riscv64", "-bios none"),
        ("riscv64", "-M virt -bios none -m 0"),
    ],
)
def test_a_rewritten_guest_has_the_ram_blocks_of_a_plain_one(target, args):
    argv = [qemu(target), *args.split()]
    (backend,) = plan(*argv)["backends"]
    plain, _ = ram_blocks(argv)
    assert plain[backend["id"]] == backend["size"]
    for front, more in (["--hugepages", "2M"], []), ([], ["-mem-path", HUGE, "-mem-prealloc"]):
        assert plan(*front, *argv, *more)["backends"][0]["action"] == "fill"
        wrapped, page_sizes = ram_blocks([LAUNCHER, *front, *argv, *more])
        assert (wrapped, page_sizes[backend["id"]]) == (plain, "2 MiB")


def test_debians_microvm_build_has_a_default_of_its_own():
    program = qemu("x86_64-microvm")  # it has no TCG, so it cannot be started here
    listing = subprocess.check_output([program, "-M", "help"], text=True)
    (default,) = re.findall(r"^(\S+) .*\(default\)", listing, re.MULTILINE)
    assert plan(program)["backends"] == plan(program, "-M", default)["backends"] != []


def rules(*texts):
    return " ".join(f"-numa cpu,node-id={text}" for text in texts)


@pytest.mark.parametrize(
    "target, args, cpus",
    [
        ("x86_64", "-smp 8,sockets=4", ["", "", ""]),
        ("x86_64", "-M pc-q35-6.1 -smp 5", ["", ""]),
        ("x86_64", "-smp 0x8,sockets=+2,dies=02 " + rules("1,die-id=0x1"), ["", ""]),
        ("x86_64", "-smp 010,threads=2 " + rules("1,core-id=2", "1,thread-id=1"), ["", ""]),
        (
            "x86_64",
            "-smp 1,sockets=2,maxcpus=4 "
            "-device qemu64-x86_64-cpu,socket-id=1,core-id=1,thread-id=0",
            ["", ""],
        ),
        ("aarch64", "-M virt -smp 4", ["", ""]),
        ("aarch64", "-M virt-6.1 -smp 4", ["", ""]),
        ("aarch64", "-M virt -smp 8,sockets=2,clusters=2", ["", ""]),
        ("aarch64", "-M virt -smp clusters=2,cores=2 " + rules("1,cluster-id=1"), ["", ""]),
        ("aarch64", "-M virt -smp 8,clusters=2,threads=2 " + rules("1,core-id=1"), ["", ""]),
        ("aarch64", "-M virt -smp 4", [",cpus=1-2", ",cpus=0,cpus=3"]),
        ("aarch64", "-M sbsa-ref", ["", "", ""]),
        ("ppc64", "-smp 4", ["", ""]),
        ("ppc64", "-smp 6,sockets=3", ["", ""]),
        ("ppc64", "-M pseries-6.1 -smp 4", ["", ""]),
        ("ppc64", "-smp 4,sockets=2 " + rules("1,core-id=0", "1,core-id=3"), ["", ""]),
        ("ppc64", "-smp 4", [",cpus=2-3", ",cpus=0-1"]),
        (
            "ppc64",
            "-cpu power9_v2.0 -smp 1,sockets=2,maxcpus=4 "
            "-device power9_v2.0-spapr-cpu-core,core-id=3",
            ["", ""],
        ),
        ("riscv64", "-M virt -bios none -smp 4", ["", ""]),
        ("riscv64", "-M virt -bios none -smp 8,sockets=8", ["", "", ""]),
        ("riscv64", "-M spike -bios none -smp 4,sockets=2 " + rules("1,core-id=3"), ["", ""]),
        ("riscv64", "-M spike -bios none -smp 4", [",cpus=0", ",cpus=1-3"]),
        ("s390x", "-smp 2,sockets=2,maxcpus=6 -device qemu-s390x-cpu,core-id=4", []),
    ],
)
def test_vcpus_are_planned_on_the_node_that_qemu_puts_them_in(tmp_path, target, args, cpus):
    """Guest node N is bound to host node N, so a vCPU's planned CPUs give its guest node away."""
    make_sysroot(tmp_path, nodes=3, cores=8, threads=1, pages=0)

    def line(binding):
        words = [qemu(target), "-m", str(256 * max(len(cpus), 1))]
        for node, listed in enumerate(cpus or [None]):
            words += ["-object", f"memory-backend-ram,id=m{node},size=256M{binding.format(node)}"]
            use = ["-numa", f"node,memdev=m{node}{listed}"]
            words += use if cpus else ["-M", "memory-backend=m0"]
        return words + args.split()

    def host_node(cpu):
        lists = tmp_path.glob("sys/devices/system/node/node*/cpulist")
        (found,) = [path for path in lists if path.read_text().startswith(f"{cpu}-")]
        return int(found.parent.name.removeprefix("node"))

    (answer,) = ask(line(""), "query-cpus-fast")
    planned = plan("--sysroot", tmp_path, *line(",policy=bind,host-nodes={}"))
    assert {vcpu["index"]: host_node(vcpu["cpus"][0]) for vcpu in planned["vcpus"]} == {
        cpu["cpu-index"]: cpu["props"].get("node-id", 0) for cpu in answer
    }


@pytest.mark.parametrize(
    "size",
    ["64", "064", "+64", " 64", "\r\v\f64M", "64.M", "64.0", "65535.5k", "0x400000b", "67108863B"],
)
def test_ram_sizes_are_read_as_qemu_reads_them(size):
    argv = [qemu("x86_64"), "-m", size]
    (summary,) = ask(argv, "query-memory-size-summary")
    assert [b["size"] for b in plan(*argv)["backends"]] == [summary["base-memory"]]


def test_proxmoxs_probe_is_passed_on_whatever_is_asked_for_guests(tmp_path):
    echo = fake_qemu(tmp_path, 'echo "$@"', "kvm")
    probe = (
        "-machine pc -display none -chardev socket,id=qmp,path=-1.qmp,server=on,wait=off"
        " -mon chardev=qmp,mode=control -pidfile -1.pid -S -daemonize -accel tcg"
    )
    asked = ["--hugepages", "2M", "--pin", "one-to-one", echo]
    result = launcher(*asked, *probe.split())
    assert (result.stdout, result.stderr) == (probe + "\n", "")
    assert plan(*asked, *probe.split(), "-name", "real")["backends"][0]["page_size"] == 2 << 20
