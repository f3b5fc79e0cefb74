"""Each input of faults.json does what it expects, and its correct twin draws no warning."""
import copy
import json
import re
import subprocess
from dataclasses import dataclass

import pytest
from harness import HUGE, LAUNCHER, MIB, PROJECT, launcher, warnings_in
from initramfs import QEMU, which
from make_sysroot import write
from surroundings import Place, denying, rlimit, unprivileged

FAULTS = json.loads((PROJECT / "tests/data/faults.json").read_text())
NODE0, NODE1 = list(range(8)), list(range(8, 16))


def expand_cpus(text):
    return [cpu for a, b in re.findall(r"(\d+)-(\d+)", text) for cpu in range(int(a), int(b) + 1)]


def write_host(root, host):
    nodes = host["nodes"]
    cpus = [cpu for node in nodes for cpu in expand_cpus(node["cpus"])]
    write(root, "sys/devices/system/cpu/online", f"0-{max(cpus)}")
    for cpu in cpus:
        write(root, f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", cpu)
    for number, node in enumerate(nodes):
        folder = f"sys/devices/system/node/node{number}"
        row = [10 + 6 * (number ^ other).bit_length() for other in range(len(nodes))]
        row = host["distances"][number] if "distances" in host else row
        write(root, f"{folder}/distance", " ".join(map(str, row)))
        write(root, f"{folder}/cpulist", node["cpus"])
        has_memory = node["free_2m"] is not None
        sizes = {"Total": node.get("total_mib", 65536), "Free": node.get("free_mib", 32768)}
        lines = [f"Node {number} Mem{k}: {(mib << 10) * has_memory} kB" for k, mib in sizes.items()]
        write(root, f"{folder}/meminfo", "\n".join(lines))
        for counter in ("nr", "free") if has_memory else ():
            write(root, f"{folder}/hugepages/hugepages-2048kB/{counter}_hugepages", node["free_2m"])
    if "mask" in host:
        write(root, "proc/self/status", f"Cpus_allowed_list:\t{host['mask']}")
    for path, text in host.get("files", {}).items():
        write(root, path, text)
    for path, target in host.get("links", {}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(target)


@dataclass
class Planned:
    plan: dict
    args: list

    def __getitem__(self, key):
        return self.plan[key]

    def filled(self):
        assert self["problems"] == []
        return {
            backend["id"]: {share["node"]: share["pages"] for share in backend["shares"]}
            for backend in self["backends"]
            if backend["action"] == "fill" and backend["page_size"]
        }

    def sizes(self):
        return {name: sum(shares.values()) for name, shares in self.filled().items()}

    def bound(self):
        assert self["problems"] == []
        return {backend["id"]: backend["bound_nodes"] for backend in self["backends"]}

    def pins(self):
        return [vcpu["cpus"] for vcpu in self["vcpus"]]

    def says(self, *patterns):
        """Whether one warning or problem has all the patterns."""
        lines = self["warnings"] + self["problems"]
        return any(all(re.search(pattern, line) for pattern in patterns) for line in lines)

    def warns(self, *patterns):
        return self["problems"] == [] and self.says(*patterns)

    def is_silent(self):
        return self["warnings"] + self["problems"] == []


@pytest.fixture
def plan_for(tmp_path):
    mounted = []

    def tmpfs(size):
        folder = tmp_path / f"tmpfs{size[1]}"
        folder.mkdir()
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={size[1]}", "none", folder], check=True
        )
        mounted.append(folder)
        return str(folder)

    def make(fault):
        write_host(tmp_path / "root", fault["host"])
        (tmp_path / "hugepages").mkdir()
        args = [word.replace("@HUGETLBFS@", HUGE) for word in fault["args"]]
        args = [word.replace("@PLAIN@", str(tmp_path)) for word in args]
        args = [re.sub(r"@TMPFS_(\w+)@", tmpfs, word) for word in args]
        root = ["--sysroot", tmp_path / "root"]
        result = launcher("plan", "--json", *root, *fault["options"], "--", fault["qemu"], *args)
        assert result.stdout, result.stderr
        planned = Planned(json.loads(result.stdout), args)
        assert result.returncode == (125 if planned["problems"] else 0)
        return planned

    yield make
    for folder in mounted:
        subprocess.run(["umount", folder], check=True)


def advises_freeing_what_is_missing(planned):
    amounts = re.findall(r"\bfree (?:\w+ ){0,3}?([\d.]+) GiB", " ".join(planned["problems"]))
    return len(amounts) == 1 and 1 <= float(amounts[0]) <= 1.5


def names_no_senseless_cpus(planned):
    sets = re.findall(r"CPUs ([\d,-]+), of ([\d,-]+)", " ".join(planned["warnings"]))
    within = all(set(expand_cpus(part)) <= set(expand_cpus(whole)) for part, whole in sets)
    return planned["problems"] == [] and within


# What each input expects, by its place in the file.
EXPECTED = {
    0: lambda p: p.sizes() == {"pc.ram": 2048} and p.is_silent(),
    1: lambda p: p.sizes() == {"pc.ram": 2048} and p.is_silent(),
    2: lambda p: p.filled() == {"m": {0: 1536, 1: 1024, 2: 512}},
    3: lambda p: p.filled() == {"m": {0: 900, 1: 124}},
    4: lambda p: p.sizes() == {"mach-virt.ram": 2048} and p.is_silent(),
    5: lambda p: p.sizes() == {"riscv_virt_board.ram": 2048} and p.is_silent(),
    6: lambda p: p.warns("/hugepages", "not .*hugetlbfs"),
    7: lambda p: p.sizes() == {"pc.ram": 2048} and p.is_silent(),
    8: lambda p: p.filled() == {"m": {1: 2048}} and p.is_silent(),
    10: lambda p: p.bound() == {"m": [1]},
    11: lambda p: p.bound() == {"a": [1], "b": [0]},
    12: lambda p: p.pins() == [NODE1] * 4,
    13: lambda p: p.pins() == [NODE0 + NODE1] * 16 and p.is_silent(),
    14: lambda p: p.pins() == [NODE0, NODE0, NODE1, NODE1],
    15: lambda p: p.pins() == [NODE0, NODE0, NODE1, NODE1],
    17: lambda p: p.warns("vhost-user", "share"),
    18: lambda p: p.warns("isolated", "--pin one-to-one"),
    19: lambda p: p.says("64 MiB", "remount"),
    20: lambda p: p.warns("24 GiB", "node 1"),
    21: lambda p: p.warns(r"memory\.max"),
    23: lambda p: p.bound() == {"pc.ram": [0]},
    24: lambda p: p.filled() in [{"a": {node: 1024}, "d": {node: 512}} for node in (0, 1)],
    25: lambda p: (p["problems"] and p.says("2048")) or p.warns(r"\bm\b", "unused|not used|uses"),
    26: lambda p: p.warns("free.page.reporting"),
    27: advises_freeing_what_is_missing,
    28: names_no_senseless_cpus,
    29: lambda p: p["problems"] and p.says("4096 pages"),
    30: lambda p: p.warns("8192 pages"),
    31: lambda p: p["problems"] and p.says("64 pages"),
    32: lambda p: p["argv"][1:] == p.args,
    33: lambda p: p.sizes() == {"m": 512} and p.warns("impossible"),
    35: lambda p: p.warns("1 GiB", "dies when that is full"),
    36: lambda p: "balloon no longer returns memory" in p["backends"][0]["reason"]
    and p.is_silent(),
}
LIVE = WRAPPER_LINK, NO_MBIND, MEMLOCK, GUEST_IOMMU = 9, 16, 22, 34

SHARED_RAM = '"q35,memory-backend=m", "-object", "memory-backend-memfd,id=m,size=8G,share=on"'
# The least change, to the input's JSON, that makes it a correct line on a fit host.
TWINS = [
    (6, "@PLAIN@/hugepages", "@HUGETLBFS@"),
    (6, '"-mem-path", "@PLAIN@/hugepages", ', ""),
    (17, '"q35"', SHARED_RAM),
    (18, '"options": []', '"options": ["--pin", "one-to-one"]'),
    (18, '"mask": "2-7"', '"mask": "0-15"'),
    (19, "@TMPFS_64M@", "@TMPFS_2G@"),
    (20, "24G", "12G"),
    (20, ",prealloc=on", ""),
    (20, ",host-nodes=1,policy=bind", ""),
    (21, "4294967296", "17179869184"),
    (21, "4294967296", "max"),
    (21, ', "-mem-prealloc"', ""),
    (25, '"q35"', '"q35,memory-backend=m"'),
    (26, ",free-page-reporting=on", ""),
    (26, "free-page-reporting=on", "free-page-reporting=off"),
    (26, '["--hugepages", "2M"]', "[]"),
    (27, "15360", "17408"),
    (28, '"mask": "2-7"', '"mask": "0-1,8-15"'),
    (29, '"free_2m": 0', '"free_2m": 4096'),
    (30, '"free_2m": 0', '"free_2m": 4096'),
    (31, '"free_2m": 0', '"free_2m": 64'),
    (32, "@PLAIN@", "@HUGETLBFS@"),
    (33, "18446744073709551600", "16"),
    (35, "@TMPFS_1G@", "@TMPFS_65G@"),
    (36, ', "-device", "virtio-balloon-pci"', ""),
]


def label(number):
    return f"{number}-" + re.sub(r"\W+", "-", FAULTS[number]["kind"]).strip("-")


def changed(number, old, new):
    text = json.dumps(FAULTS[number])
    assert old in text
    return json.loads(text.replace(old, new))


@pytest.mark.parametrize("number", [n for n in range(len(FAULTS)) if n not in LIVE], ids=label)
def test_what_is_expected(plan_for, number):
    planned = plan_for(FAULTS[number])
    said = planned["warnings"] + planned["problems"]
    assert EXPECTED[number](planned), f"expected {FAULTS[number]['expected']}; it said {said}"


@pytest.mark.parametrize("number, old, new", TWINS, ids=[f"{n}-{new[:30]}" for n, _, new in TWINS])
def test_the_correct_twin_draws_no_warning(plan_for, number, old, new):
    planned = plan_for(changed(number, old, new))
    # A correct line may still have shared RAM that a fill would give huge pages.
    warnings = [each for each in planned["warnings"] if "only when it is filled;" not in each]
    assert warnings + planned["problems"] == []


@pytest.mark.parametrize(
    "device",
    [
        "vfio-pci,host=81:0.0",
        "vfio-pci,host=0:81:00.0",
        "vfio-pci,host=0x81:0x0.0",
        "vfio-pci,host=00000:081:000.00",
        "driver=vfio-pci,host=81:00.0",
        "vfio-pci-nohotplug,host=81:00.0",
        "vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0",
        "vfio-pci,sysfsdev=/sys/bus/pci/devices/0000:81:00.0/",
        '{"driver":"vfio-pci","host":"0:81:0.0"}',
    ],
)
def test_a_devices_address_is_read_as_numbers(plan_for, device):
    fault = copy.deepcopy(FAULTS[10])
    fault["args"][-1] = device
    assert plan_for(fault).bound() == {"m": [1]}


def test_a_device_under_the_other_guest_node_turns_the_binding_round(plan_for):
    assert plan_for(changed(11, "numa_node=0", "numa_node=1")).bound() == {"a": [0], "b": [1]}


def test_an_arc_that_cannot_shrink_does_not_count(plan_for):
    assert plan_for(changed(23, "c_min 4 1073741824", "c_min 4 25769803776")).says("10 GiB")


def test_a_wrapper_link_with_another_name(tmp_path):
    fault = FAULTS[WRAPPER_LINK]
    (tmp_path / fault["qemu"]).symlink_to(LAUNCHER)
    (tmp_path / "config").write_text(f'qemu = "{which(QEMU)}"\n')
    result = subprocess.run(
        [tmp_path / fault["qemu"], *fault["args"]],
        env={"QEMU_PREALLOC_CONFIG": tmp_path / "config"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("QEMU emulator version")


def run_until_the_monitor(place, fault):
    return subprocess.run(
        [*place.prefix, place.launcher, *fault["options"], fault["qemu"], *fault["args"]],
        preexec_fn=place.enter,
        input="quit\n",
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def test_a_binding_where_mbind_is_forbidden():
    fault, place = FAULTS[NO_MBIND], denying("EPERM", "mbind", "set_mempolicy", "get_mempolicy")
    refused = run_until_the_monitor(place, fault)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert re.search("mbind|seccomp", refused.stderr) and "--host-nodes" in refused.stderr
    for twin in (
        run_until_the_monitor(place, {**fault, "options": []}),
        run_until_the_monitor(Place(), fault),
    ):
        assert twin.returncode == 0 and warnings_in(twin.stderr) == []


def test_a_locked_memory_limit_below_the_ram(public):
    place = rlimit("MEMLOCK", MIB // 16, unprivileged(public))
    said = run_until_the_monitor(place, FAULTS[MEMLOCK]).stderr
    [ours] = [line for line in said.splitlines() if re.match("qemu-prealloc: .*(?i:memlock)", line)]
    assert "64 KiB" in ours and "64 MiB" in ours
    twin = run_until_the_monitor(place, changed(MEMLOCK, "mem-lock=on", "mem-lock=off"))
    assert twin.returncode == 0 and warnings_in(twin.stderr) == []


def test_each_device_behind_a_guests_iommu_locks_all_ram(public):
    def said(fault):
        args = [word.replace("16G", "4M") for word in fault["args"]]
        place = rlimit("MEMLOCK", 6 * MIB, unprivileged(public))
        command = [*place.prefix, place.launcher, "plan", "--json", QEMU, *args]
        return json.loads(subprocess.check_output(command, preexec_fn=place.enter))["warnings"]

    [warning] = said(FAULTS[GUEST_IOMMU])
    assert "guest IOMMU" in warning and "8 MiB of locked memory" in warning
    assert said(changed(GUEST_IOMMU, "intel-iommu,caching-mode=on", "virtio-rng")) == []


def test_the_locked_memory_limit_does_not_bind_root():
    fault = changed(MEMLOCK, '"-S"', '"-S", "-accel", "tcg,tb-size=16"')  # less to lock
    root = run_until_the_monitor(rlimit("MEMLOCK", MIB // 16), fault)
    assert root.returncode == 0 and warnings_in(root.stderr) == []
