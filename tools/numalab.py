#!/usr/bin/python3
"""Run a shell script as root in a throwaway Linux guest with several NUMA nodes (TCG, no network).

Prints the script's output and exits with its status, or with 125 if the lab itself failed.
Placement in the lab is real; timing is not.
"""
import argparse
import base64
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping

import initramfs


@dataclass
class Shape:
    """Each node with CPUs is one socket of two-thread cores, numbered in order."""

    cores: int
    nodes: list[tuple[bool, int]]  # whether it has CPUs, and its MiB
    distances: dict[tuple[int, int], int] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        per_node, sockets = 2 * self.cores, sum(has_cpus for has_cpus, _ in self.nodes)
        args = [
            "-smp",
            f"sockets={sockets},cores={self.cores},threads=2",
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
    # Node 2 has no memory and node 3 no CPUs; node 1 is the nearest to both.
    "odd": Shape(
        1,
        [(True, 1024), (True, 1024), (True, 0), (False, 1024)],
        {(0, 1): 21, (0, 2): 31, (0, 3): 41, (1, 2): 12, (1, 3): 17, (2, 3): 28},
    ),
}

BOOT_SECONDS = 120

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

    def __post_init__(self) -> None:
        if self.iommu is not None and self.iommu not in range(len(self.shape.nodes)):
            last = len(self.shape.nodes) - 1
            raise LabError(f"there is no node {self.iommu} for the device; name one of 0-{last}")

    def arguments(self) -> list[str]:
        # Intel, so that SMT siblings show; QEMU 7.2's cmpxchg16b crashes 6.12 kernels.
        cpu = "Nehalem,-cx16"
        if self.kvm:  # TCG emulates only AMD's virtualisation, and kvm_amd checks the vendor
            cpu += ",vendor=AuthenticAMD,+svm,+npt"
        args = ["-accel", "tcg", "-cpu", cpu, *self.shape.arguments()]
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

    def kernel_arguments(self) -> str:
        return initramfs.KERNEL_ARGUMENTS + ("" if self.iommu is None else " intel_iommu=on")

    def drivers(self) -> tuple[dict[str, bytes], str]:
        """The modules' files, and the script that puts them to work."""
        names, steps = [], []
        if self.kvm:
            names.append("kvm-amd")
            steps.append(HOLD_KVM)
        if self.iommu is not None:
            names += ["vfio_iommu_type1", "vfio-pci"]
            steps.append(BIND_DEVICE)
        files = {f"/.modules/{name}": data for name, data in initramfs.modules(names).items()}
        return files, "\n".join(["set -e", *(f"insmod {path}" for path in files), *steps])


MOUNT = """
mount -t tmpfs -o mode=755 run /run # or an init would, and hide a script that is running
mkdir /dev/hugepages; ln -s /proc/self/fd /dev/fd; mount -t hugetlbfs huge /dev/hugepages
mount -t cgroup2 cgroup2 /sys/fs/cgroup; mount -t tracefs trace /sys/kernel/tracing
"""

# The second serial port takes a script per line and answers with its status and output.
# The emulated port loses a few bytes now and then; a status of -1 asks for the line again.
SERVE = """
exec 3<>/dev/ttyS1; stty raw -echo <&3; echo "0 " >&3
while read -r length script <&3; do
    [ "$length" = ${#script} ] || { echo "-1 " >&3; continue; }
    echo "$script" | base64 -d >/run/script; rm -f /run/output
    sh /run/script </dev/null >/run/output 2>&1 3>&-
    echo "$? $(base64 -w 0 /run/output)" >&3
done
"""


class LabError(Exception):
    pass


class Lab:
    """A booted lab. Processes that one script leaves running are there for the next.

    `init` is a program to run as PID 1 once the lab is up. `kvm` gives it a /dev/kvm. `iommu` is a
    node on which to put QEMU's edu device, which can do DMA, bound to vfio-pci as DEVICE.
    """

    def __init__(
        self,
        shape: str,
        programs: Iterable[str] = (),
        files: Mapping[str, bytes] | None = None,
        kernel_arguments: str = "",
        init: str = "",
        kvm: bool = False,
        iommu: int | None = None,
    ) -> None:
        if not initramfs.KERNEL.is_file():
            raise LabError(f"there is no kernel at {initramfs.KERNEL}; run tools/setup test")
        machine = Machine(SHAPES[shape], kvm, iommu)
        modules, load_drivers = machine.drivers()
        with tempfile.TemporaryFile() as initrd:
            script = f"{MOUNT}({SERVE}) &\nexec {init}" if init else MOUNT + SERVE
            wanted = [initramfs.QEMU, *programs, *([init] if init else [])]
            initramfs.write(initrd, script, wanted, {**modules, **(files or {})})
            # On a busy host, a kernel with many CPUs now and then hangs early under TCG.
            for patience in (30, 60, BOOT_SECONDS):
                try:
                    self._boot(machine, initrd.fileno(), kernel_arguments, patience)
                    status, said = self.run(load_drivers, BOOT_SECONDS) if modules else (0, "")
                    break
                except LabError:
                    if patience == BOOT_SECONDS:
                        raise
        if status != 0:
            self.close()
            raise LabError(f"the lab cannot load its drivers:\n{said}")

    def _boot(self, machine: Machine, initrd: int, kernel_arguments: str, timeout: float) -> None:
        self._console = tempfile.TemporaryFile()
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb")
        with theirs:
            self._qemu = subprocess.Popen(
                [
                    "setpriv",
                    "--pdeathsig",
                    "KILL",
                    initramfs.QEMU,
                    "-nodefaults",
                    "-display",
                    "none",
                    "-no-reboot",
                    *machine.arguments(),
                    "-kernel",
                    str(initramfs.KERNEL),
                    "-initrd",
                    f"/dev/fd/{initrd}",
                    "-append",
                    f"{machine.kernel_arguments()} {kernel_arguments}",
                    "-serial",
                    f"file:/dev/fd/{self._console.fileno()}",
                    "-chardev",
                    f"socket,id=scripts,fd={theirs.fileno()}",
                    "-serial",
                    "chardev:scripts",
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=(initrd, self._console.fileno(), theirs.fileno()),
            )
        self._answer(timeout)

    def run(self, script: str, timeout: float = 120) -> tuple[int, str]:
        line = base64.b64encode(script.encode())
        for _ in range(5):
            self._socket.sendall(b"%d %s\n" % (len(line), line))
            if (answer := self._answer(timeout))[0] >= 0:
                return answer
        raise LabError("the lab's serial port keeps losing bytes")

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._answers.close()
        self._socket.close()
        self._console.close()

    def _answer(self, timeout: float) -> tuple[int, str]:
        self._socket.settimeout(timeout)
        try:
            status, _, text = self._answers.readline().partition(b" ")
            return int(status), base64.b64decode(text).decode(errors="replace")
        except (OSError, ValueError) as error:
            self._console.seek(0)
            console = self._console.read().decode(errors="replace")
            self.close()
            raise LabError(f"no answer from the lab ({error}); its console:\n{console}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="quad")
    parser.add_argument("--with", dest="programs", action="append", default=[], metavar="PROGRAM")
    parser.add_argument("--kvm", action="store_true", help="give the lab a /dev/kvm")
    parser.add_argument(
        "--iommu", type=int, metavar="NODE", help=f"put a device for VFIO on NODE, as {DEVICE}"
    )
    parser.add_argument("--append", default="", metavar="KERNEL_ARGUMENTS")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument("script", type=Path, metavar="SCRIPT")
    args = parser.parse_args()
    try:
        script = args.script.read_text()
        lab = Lab(
            args.shape, args.programs, kernel_arguments=args.append, kvm=args.kvm, iommu=args.iommu
        )
        status, text = lab.run(script, args.timeout)
        lab.close()
    except (LabError, OSError) as error:
        print(f"numalab: {error}", file=sys.stderr)
        return 125
    print(text, end="")
    return status


if __name__ == "__main__":
    sys.exit(main())
