"""Paused guests in a lab, whose fate can be asked: they answer on QMP, have ended, or hang."""
import itertools
import re
from typing import Collection

from initramfs import QEMU
from lab_machines import DEVICE
from numalab import Lab, LabError

CGROUPS = "/sys/fs/cgroup"
PAUSED = f"{QEMU} -S -nodefaults -display none -accel tcg,tb-size=8 -qmp stdio"
HANG_SECONDS = 90  # a limit on hangs only
ALIVE, HUNG = "alive", "hung"
REJECTED, REFUSED, KILLED = "exit 1", "exit 125", "exit 137"

# Lines with which plain QEMU touches all its RAM before it answers.
PREALLOCATED = "-mem-prealloc"
LOCKED = "-overcommit mem-lock=on"
VFIO = f"-device vfio-pci,host={DEVICE}"
# Here it touches none: the device sees only what the guest maps for it.
UNPINNED_VFIO = f"-M q35 -device virtio-iommu-pci,boot-bypass=false {VFIO}"


def backend(mib: int, kind: str) -> str:
    """All of a guest's RAM in one backend. `kind` is as in "memfd,share=on"."""
    return f"-M memory-backend=m -object memory-backend-{kind},id=m,size={mib}M"


def sh(lab: Lab, script: str) -> str:
    status, said = lab.run(script, 4 * HANG_SECONDS)
    if status != 0:
        raise LabError(f"{script}\nfailed in the lab: {said}")
    return said


def until(condition: str) -> str:
    """A script that waits for a shell condition, and fails if that never comes true."""
    return (
        f"read -r began _ </proc/uptime; until {condition}; do read -r now _ </proc/uptime\n"
        f"[ ${{now%.*}} -lt $((${{began%.*}} + {HANG_SECONDS})) ] || exit 1; sleep 0.1; done\n"
    )


def await_helpers(lab: Lab) -> None:
    """Once the launcher's helpers have ended, every fill is over and every report is final."""
    sh(lab, until("! grep -qs '^[0-9]* (prealloc-[a-z]*) [^Z]' /proc/[0-9]*/stat"))


class Process:
    """A program in the lab that repeats the id of each line that it is sent, as QMP does.

    Its files in /tmp are NAME.pid, NAME.out, NAME.err and, once it has ended, NAME.status.
    """

    def __init__(self, lab: Lab, name: str, command: str, cgroup: str = "") -> None:
        self.lab, self.name, self._questions = lab, name, itertools.count()
        script = (
            f"rm -f {name}.*; mkfifo {name}.in; cat >{name}.sh <<'END'\n"
            f"echo $$ >{CGROUPS}/{cgroup}/cgroup.procs && echo $$ >{name}.pid && exec {command}\n"
            f"END\n(sh {name}.sh <>{name}.in >{name}.out 2>{name}.err\n"
            f"echo $? >{name}.status) >/dev/null 2>&1 &\n"
        )
        self.pid = int(sh(lab, script + until(f"[ -s {name}.pid ]") + f"cat {name}.pid"))

    def send(self, line: str) -> None:
        sh(self.lab, f"echo '{line}' 1<>{self.name}.in")

    def fate(self) -> str:
        """ALIVE once it answers, "exit STATUS" once it has ended, or else HUNG."""
        name, question = self.name, f'"question {next(self._questions)}"'
        self.send(f'{{"execute": "query-status", "id": {question}}}')
        settled = until(f"[ -s {name}.status ] || grep -q '{question}' {name}.out")
        status, said = self.lab.run(f"{settled}[ ! -s {name}.status ] || cat {name}.status", 600)
        return HUNG if status != 0 else f"exit {said.strip()}" if said else ALIVE

    def stderr(self) -> str:
        return sh(self.lab, f"cat {self.name}.err")

    def end(self) -> None:
        ended = f"[ -s {self.name}.status ]"
        sh(self.lab, f"{ended} || kill -9 {self.pid}\n{until(ended)}rm {self.name}.pid")


def placed_mib(lab: Lab, pid: int, sizes: Collection[int]) -> dict[int, dict[int, float]]:
    """For those sizes in MiB that a writable mapping has, the MiB of them on each node."""
    # A page that the kernel is just moving is in Rss, but on no node.
    for _ in range(10):
        text = sh(lab, f"cd /proc/{pid} && grep -E '^([0-9a-f]+-|Rss:)' smaps && cat numa_maps")
        placed: dict[int, dict[int, float]] = {}
        resident = 0.0
        for start, end, kib in re.findall(r"^(\w+)-(\w+) rw.*\nRss: +(\d+)", text, re.M):
            size, rest = divmod(int(end, 16) - int(start, 16), 1 << 20)
            if size in sizes and rest == 0:
                resident += int(kib) / 1024
                by_node = placed.setdefault(size, {})
                for line, page in re.findall(rf"^{start} (.*)kernelpagesize_kB=(\d+)", text, re.M):
                    for node, pages in re.findall(r" N(\d+)=(\d+)", line):
                        mib = int(pages) * int(page) / 1024
                        by_node[int(node)] = by_node.get(int(node), 0) + mib
        if sum(sum(by_node.values()) for by_node in placed.values()) >= resident:
            return placed
    raise LabError(f"process {pid} keeps having pages on no node:\n{text}")


class Ram:
    """What the kernel says of the RAM of a QEMU in the lab."""

    def __init__(self, lab: Lab, pid: int, mib: int) -> None:
        self.lab, self.pid, self.mib = lab, pid, mib

    def ram_by_node(self, mib: int | None = None) -> dict[int, float]:
        """The MiB that each node has of its RAM, or of its backends of that size."""
        size = mib or self.mib
        return placed_mib(self.lab, self.pid, [size]).get(size, {})

    def shared_huge_mib(self, mib: int | None = None) -> int:
        """How much of its RAM, or of its backends of that size, is in ShmemPmdMapped."""
        size = (mib or self.mib) << 10
        total = '$1 == "Size:" { size = $2 } /^ShmemPmdMapped/ && size == ram { sum += $2 }'
        awk = f"awk -v ram={size} '{total} END {{ print sum + 0 }}'"
        return int(sh(self.lab, f"{awk} /proc/{self.pid}/smaps")) >> 10

    def resident_mib(self) -> float:
        return sum(self.ram_by_node().values())

    def is_full(self) -> bool:
        return self.resident_mib() == self.mib


class Guest(Process, Ram):
    """`options` are the launcher's, or None for plain QEMU. `front` is a command to run it with."""

    def __init__(
        self,
        lab: Lab,
        name: str,
        mib: int,
        args: str = "",
        options: str | None = "",
        cgroup: str = "",
        front: str = "",
    ) -> None:
        launcher = f"env QEMU_PREALLOC_STRICT=1 qemu-prealloc --report {name}.report {options}"
        command = f"{'' if options is None else launcher} {PAUSED} -name {name} -m {mib} {args}"
        super().__init__(lab, name, f"{front} {command}", cgroup)
        self.mib = mib
        self.send('{"execute": "qmp_capabilities"}')
