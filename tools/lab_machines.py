"""The machines that the lab can be: their nodes, their devices and their kernels."""
from dataclasses import dataclass, field
from pathlib import Path

import arm64
import initramfs


class LabError(Exception):
    pass


@dataclass
class Shape:
    """Each node with CPUs is one socket of cores, numbered in order."""

    cores: int
    nodes: list[tuple[bool, int]]  # whether it has CPUs, and its MiB
    distances: dict[tuple[int, int], int] = field(default_factory=dict)
    threads: int = 2
    arm_kernel: str = ""  # named by its base page; none for x86

    def arguments(self) -> list[str]:
        per_node, sockets = self.threads * self.cores, sum(has_cpus for has_cpus, _ in self.nodes)
        args = [
            "-smp",
            f"sockets={sockets},cores={self.cores},threads={self.threads}",
            "-m",
            str(sum(mib for _, mib in self.nodes)),
        ]
        for number, (has_cpus, mib) in enumerate(self.nodes):
            node = f"node,nodeid={number}"
            if has_cpus:
                node += f",cpus={number * per_node}-{(number + 1) * per_node - 1}"
            if mib:
                node += f",memdev=m{number}"
                args += ["-object", f"memory-backend-ram,id=m{number},size={mib}M"]
            args += ["-numa", node]
        for (source, target), value in self.distances.items():
            args += ["-numa", f"dist,src={source},dst={target},val={value}"]
        return args


SHAPES = {
    "quad": Shape(1, [(True, 768)] * 4),
    "duo": Shape(2, [(True, 1536)] * 2),
    "pair": Shape(1, [(True, 1024)] * 2),
    # Node 2 has no memory and node 3 no CPUs; node 1 is the nearest to both.
    "odd": Shape(
        1,
        [(True, 1024), (True, 1024), (True, 0), (False, 1024)],
        {(0, 1): 21, (0, 2): 31, (0, 3): 41, (1, 2): 12, (1, 3): 17, (2, 3): 28},
    ),
    # Each node has a whole GiB above the DMA zone, for its hugetlb_cma.
    # Large Arm processors have no SMT.
    "arm": Shape(2, [(True, 5120)] * 2, threads=1, arm_kernel="4k"),
    "arm-16k": Shape(2, [(True, 5120)] * 2, threads=1, arm_kernel="16k"),
}

DEVICE = "0000:81:00.0"

# KVM patches the kernel's code when its first guest comes and its last goes, which under TCG can
# panic a busy lab. So an empty guest stays, under a name that `status` does not take for QEMU's.
HOLD_KVM = f"""ln $(readlink -f $(which {initramfs.QEMU})) /.hold
/.hold -accel kvm -machine none -nodefaults -display none -daemonize"""
BIND_DEVICE = f"""echo 1234 11e8 >/sys/bus/pci/drivers/vfio-pci/new_id
ls /sys/bus/pci/drivers/vfio-pci/{DEVICE}"""


@dataclass
class Machine:
    """The lab's hardware, and what its kernel needs to use it."""

    shape: Shape
    kvm: bool
    iommu: int | None  # the node of DEVICE

    qemu = initramfs.QEMU
    userland = initramfs.Userland()
    setup = "tools/setup test"
    port = "/dev/ttyS1"  # for scripts

    def __post_init__(self) -> None:
        if self.iommu is not None and self.iommu not in range(len(self.shape.nodes)):
            last = len(self.shape.nodes) - 1
            raise LabError(f"there is no node {self.iommu} for the device; name one of 0-{last}")

    def emulator(self) -> str:
        """What runs the lab itself. tools/setup fetches a newer QEMU where the host's is unfit."""
        newer = Path(__file__).parents[1] / "build/qemu10/usr/bin" / self.qemu
        return str(newer) if newer.is_file() else self.qemu

    def kernel(self) -> Path:
        return initramfs.KERNEL

    def arguments(self) -> list[str]:
        # Intel, so that SMT siblings show; QEMU 7.2's cmpxchg16b crashes 6.12 kernels.
        cpu = "Nehalem,-cx16"
        if self.kvm:  # TCG emulates only AMD's virtualisation, and kvm_amd checks the vendor
            cpu += ",vendor=AuthenticAMD,+svm,+npt"
        # With a thread for each CPU, a write to the APIC now and then lands in the IOMMU.
        accelerator = "tcg" if self.iommu is None else "tcg,thread=single"
        args = ["-accel", accelerator, "-cpu", cpu, *self.shape.arguments()]
        if self.iommu is not None:
            args += ["-machine", "q35"]
            for device in (
                "intel-iommu,intremap=on,caching-mode=on",
                f"pxb-pcie,id=bridge,bus_nr=128,numa_node={self.iommu}",
                "pcie-root-port,id=port0,bus=bridge,chassis=1",
                "edu,bus=port0,dma_mask=0xffffffffffffffff",
            ):
                args += ["-device", device]
        return args

    def port_arguments(self, chardev: str) -> list[str]:
        return ["-serial", f"chardev:{chardev}"]

    def kernel_arguments(self) -> str:
        # Or a recent kernel zeroes a transparent huge page where the tests' probe does not see it.
        arguments = f"{initramfs.KERNEL_ARGUMENTS} init_on_alloc=0"
        return arguments + ("" if self.iommu is None else " intel_iommu=on")

    def modules(self) -> list[str]:
        return ["kvm-amd"] * self.kvm + ["vfio_iommu_type1", "vfio-pci"] * (self.iommu is not None)

    def drivers(self) -> tuple[dict[str, bytes], str]:
        """The modules' files, and the script that puts them to work."""
        found = initramfs.modules(self.modules())
        files = {f"/.modules/{name}": data for name, data in found.items()}
        steps = [HOLD_KVM] * self.kvm + [BIND_DEVICE] * (self.iommu is not None)
        return files, "\n".join(["set -e", *(f"insmod {path}" for path in files), *steps])


class ArmMachine(Machine):
    """QEMU's `virt` board, with what tools/setup-arm64 provides."""

    qemu = arm64.QEMU
    userland = arm64.Userland()
    setup = "tools/setup-arm64"
    port = "/dev/ttyS0"

    def __post_init__(self) -> None:
        if self.kvm or self.iommu is not None:
            raise LabError("an Arm lab has neither KVM nor an IOMMU; choose an x86 shape")

    def kernel(self) -> Path:
        return arm64.HOME / f"vmlinuz-{self.shape.arm_kernel}"

    def arguments(self) -> list[str]:
        return ["-accel", "tcg", *initramfs.ARM_BOARD, *self.shape.arguments()]

    def port_arguments(self, chardev: str) -> list[str]:
        return ["-device", f"pci-serial,chardev={chardev}"]  # the board has only the console's

    def kernel_arguments(self) -> str:
        # The kernel's own allocations would soon leave a node no page of 1 GiB.
        return f"console={initramfs.ARM_CONSOLE} {initramfs.QUICK_BOOT} hugetlb_cma=0:1G,1:1G"


def machine_for(shape: Shape, kvm: bool, iommu: int | None) -> Machine:
    return (ArmMachine if shape.arm_kernel else Machine)(shape, kvm, iommu)
