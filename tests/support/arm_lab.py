"""The lab on arm64, where a kernel has several hugepage sizes. Node n has CPUs 2n and 2n+1."""
import json
import re
import struct
from collections import Counter, namedtuple

from arm64 import QEMU
from labs import GuestLab

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
Kernel = namedtuple("Kernel", "base default sizes")
KERNELS = {
    "arm": Kernel(4 * KIB, 2 * MIB, [64 * KIB, 2 * MIB, 32 * MIB, GIB]),
    "arm-16k": Kernel(16 * KIB, 32 * MIB, [2 * MIB, 32 * MIB, GIB]),
}
WAIT_FOR_INTERRUPT, BRANCH_BACK = 0xD503207F, 0x17FFFFFF


def guest(*cells, smp=1):
    """A guest node for each (page size, pages, binding). A binding is such as "bind 0-1"."""
    args = f"-smp {smp} -m {sum(size * pages for size, pages, _ in cells)}B"
    for index, (size, pages, binding) in enumerate(cells):
        args += (
            f" -object memory-backend-memfd,id=m{index},size={size * pages},hugetlb=on,"
            f"hugetlbsize={size},prealloc=on,policy={binding.replace(' ', ',host-nodes=')}"
            f" -numa node,memdev=m{index}"
        )
    return args


class ArmLab(GuestLab):
    """Its counts of pages are by (page size, node)."""

    nested = (
        f"{QEMU} -M virt -cpu cortex-a57 -nodefaults -display none "
        "-accel tcg,thread=multi,tb-size=8 -bios /halt -daemonize"
    )
    halt = struct.pack("<2I", WAIT_FOR_INTERRUPT, BRANCH_BACK)
    tools = ()
    zeroing_fields = "node=+0(%x0):b4@60/64 at=%x1"

    def __init__(self, shape, programs=()):
        super().__init__(shape, programs, kernel_arguments="init_on_alloc=0")
        self.kernel = KERNELS[shape]

    def set_pools(self, pages):
        file = "/sys/devices/system/node/node{}/hugepages/hugepages-{}kB/nr_hugepages"
        # One small page that is left over can stand in the way of a large one.
        self.sh(f"echo 0 | tee {file.format('*', '*')}")
        self.sh(
            "\n".join(
                f"echo {pages.get((size, node), 0)} >{file.format(node, size // KIB)}"
                for size in reversed(self.kernel.sizes)
                for node in self.nodes
            )
        )
        assert self.pools() == pages

    def pools(self, counter="nr"):
        text = self.sh(f"grep . /sys/devices/system/node/node*/hugepages/*/{counter}_hugepages")
        counts = re.findall(r"node(\d+)/hugepages/hugepages-(\d+)kB/\w+:([1-9]\d*)", text)
        return {(int(kib) * KIB, int(node)): int(count) for node, kib, count in counts}

    def mapped(self, pattern=" huge ", name="g"):
        """The pages of those mappings of the guest whose line in numa_maps matches."""
        pages = Counter()
        for line in self.sh(f"grep '{pattern}' /proc/$(cat {name}.pid)/numa_maps").splitlines():
            for node, count in re.findall(r" N(\d+)=(\d+)", line):
                pages[int(line.rpartition("kernelpagesize_kB=")[2]) * KIB, int(node)] += int(count)
        return dict(pages)

    def zeroed_locally(self):
        """How many pages each node's own CPUs have zeroed. Fails if another CPU zeroed any."""
        events = self.zeroings()
        assert [(cpu, node) for cpu, node, _ in events if cpu // 2 != node] == []
        return dict(Counter(node for _, node, _ in events))

    def filled_by_us(self, name="g"):
        """How many backends QEMU maps from files that it inherited, or does not preallocate."""
        line = self.sh(f"cat /proc/$(cat {name}.pid)/cmdline")
        return line.count("mem-path=/proc/self/fd/") + line.count("prealloc=off")

    def ask(self, command):
        return json.loads(self.sh(f"qemu-prealloc {command} 2>said || {{ cat said; false; }}", 600))
