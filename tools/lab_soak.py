"""The soak in the lab: guests that compete for two nodes' pages and for one cgroup's limit.

Starts may be refused. But a guest that has started must be able to touch all its RAM.
"""
import base64
import random
import struct
from collections import Counter
from pathlib import Path

from numalab import Lab

MIB = 1 << 20
PAGES_PER_NODE = 48
KINDS = {
    "cold": "",
    "warm": "",
    "background": "--background-fill --threads 1",
    "growing": "--grow-pool",
    "growing-background": "--grow-pool --background-fill --threads 1",
}
QEMU = "qemu-system-x86_64 -M pc -nodefaults -display none -accel tcg,tb-size=8 -bios /halt"
POOLS = "/sys/devices/system/node/node*/hugepages/hugepages-2048kB"
# A guest whose own cpuset allows one node dies if that runs dry, so none can hide a stolen page.
SET_UP = f"""set -e
for pool in {POOLS}; do echo {PAGES_PER_NODE} >$pool/nr_hugepages; done
cd /sys/fs/cgroup; echo +hugetlb +cpuset >cgroup.subtree_control; mkdir free limited
echo 96M >limited/hugetlb.2MB.max
for group in free limited; do
    echo +cpuset >$group/cgroup.subtree_control
    for node in 0 1; do mkdir $group/$node; echo $node >$group/$node/cpuset.mems; done
done
cd /tmp; qemu-prealloc serve 2>service.log & echo $! >service.pid
until grep -qs listening service.log; do sleep 0.1; done"""


def balloon_commands(address: int, length: int) -> list[str]:
    """What a driver does, in qtest's words, to have the legacy balloon in slot 4 take a range."""
    port, ring, buffer, entries = 0xC000, MIB, 2 * MIB, 128
    frames = range(address >> 12, (address + length) >> 12)
    descriptors = struct.pack("<QIHH", buffer, 4 * len(frames), 0, 0).ljust(16 * entries, b"\0")
    memory = {buffer: struct.pack(f"<{len(frames)}I", *frames), ring: descriptors + b"\0\0\1\0\0\0"}
    return [
        *(f"b64write {at} {len(d)} {base64.b64encode(d).decode()}" for at, d in memory.items()),
        *("outl 0xcf8 0x80002010", f"outl 0xcfc {port}", "outl 0xcf8 0x80002004", "outl 0xcfc 5"),
        *(f"outb {port + 18} 3", f"outw {port + 14} 0", f"outl {port + 8} {ring >> 12}"),
        *(f"outb {port + 18} 7", f"outw {port + 16} 0"),
    ]


class LabSoak:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.lab, self.rng = lab, random.Random(seed)
        self.running: dict[str, int] = {}
        self.seen: Counter[str] = Counter()
        self.faults: list[str] = []

    def sh(self, script: str) -> str:
        status, said = self.lab.run(script, 600)
        if status != 0:
            raise SystemExit(f"{script}\nfailed in the lab: {said}")
        return said

    def start_script(self, name: str, kind: str, mib: int) -> str:
        node, group = self.rng.choice([0, 1]), self.rng.choice(["free", "limited"])
        group = "free" if kind == "warm" else group
        guest = (
            f"{QEMU} -name {name} -m {mib} -M memory-backend=m -object memory-backend-file,id=m,"
            f"size={mib}M,mem-path=/dev/hugepages,prealloc=on,policy=bind,host-nodes={node},"
            f"share={'on' if kind == 'warm' else 'off'} -qtest pipe:{name} "
            f"-qtest-log none -device virtio-balloon-pci,addr=4 -daemonize -pidfile {name}.pid"
        )
        return (
            f"(mkfifo {name}.in; : >{name}.out\n"
            + (f"qemu-prealloc warm {guest}\n" if kind == "warm" else "")
            + f"echo 0 >/sys/fs/cgroup/{group}/{node}/cgroup.procs\n"
            f"qemu-prealloc {KINDS[kind]} {guest}; echo $? >{name}.status) >{name}.log 2>&1 &\n"
            'starts="$starts $!"\n'
        )

    def drive(self, name: str, commands: list[str]) -> str:
        """A script that ends once the guest has carried them out, and fails if it has died."""
        text = "\n".join(commands)
        return (
            f"(want=$(($(wc -l <{name}.out) + {len(commands)})); exec 4<>{name}.in\n"
            f"echo '{text}' >&4; until [ $(wc -l <{name}.out) -ge $want ]; do\n"
            f"[ -e /proc/$(cat {name}.pid)/exe ] || exit 1; sleep 0.1; done)\n"
        )

    def touch_all(self, name: str) -> None:
        touches = [f"writeb {at} 1" for at in range(4 * MIB, self.running[name] * MIB, 2 * MIB)]
        if self.lab.run(self.drive(name, touches), 600)[0] != 0:
            self.faults.append(f"{name} has died: {self.sh(f'cat {name}.log')}")
            del self.running[name]

    def kill(self, name: str) -> str:
        del self.running[name]
        return f"kill -9 $(cat {name}.pid)\n"

    def play_round(self, number: int) -> None:
        """Three starts at once, while a guest ends and another inflates its balloon."""
        kinds = [list(KINDS)[(3 * number + turn) % len(KINDS)] for turn in range(3)]
        new = {f"{kind}-{number}": self.rng.choice([16, 32, 48]) for kind in kinds}
        old = self.rng.sample(sorted(self.running), len(self.running))
        script = "".join(
            self.start_script(name, name.rpartition("-")[0], new[name]) for name in new
        )
        script += "".join(self.kill(name) for name in old[3:])
        # What a balloon frees is any guest's, also under plain QEMU. So it stays inflated.
        for name in [each for each in old[:3] if self.running[each] > 16][:1]:
            self.running[name] -= 8
            script += self.drive(name, balloon_commands(self.running[name] * MIB, 8 * MIB))
            self.seen["balloon"] += 1
        self.sh(script + "wait $starts")
        for name, mib in new.items():
            status, _, said = self.sh(f"cat {name}.status {name}.log").partition("\n")
            kind = name.rpartition("-")[0]
            if status == "0":
                self.running[name] = mib
                self.seen[kind] += kind != "warm" or " warm)" in said
            elif status == "125":
                self.seen["over the limit" if "cgroup's limit" in said else "refused"] += 1
            else:
                self.faults.append(f"{name} exited with {status}: {said}")
        for name in list(self.running):
            self.touch_all(name)

    def finish(self) -> None:
        self.sh("".join(self.kill(name) for name in list(self.running)) + "qemu-prealloc drain")
        counts = f"$(cat {POOLS}/nr_hugepages {POOLS}/free_hugepages | sort -u)"
        wait = (
            f'for try in $(seq 100); do [ "{counts}" = {PAGES_PER_NODE} ] && exit; sleep 0.2; done'
        )
        if self.lab.run(f"{wait}; false")[0] != 0:
            self.faults.append(f"the pools have stayed at {self.sh(f'echo {counts}')}")


def soak_in_lab(launcher: str, launches: int, seed: int) -> int:
    program = Path(launcher).resolve()
    files = {"/halt": b"\xf4" * 65536}
    lab = Lab("duo", [f"{program}{part}" for part in ("", "-service", "-ctl")], files)
    soak = LabSoak(lab, seed)
    try:
        soak.sh(f"ln -sf '{program}' /bin/qemu-prealloc\n{SET_UP}")
        for number in range(launches // 3):
            soak.play_round(number)
        soak.finish()
    finally:
        lab.close()
    print("Seen:", ", ".join(f"{count} {kind}" for kind, count in sorted(soak.seen.items())))
    soak.faults += [f"there was no {kind}" for kind in [*KINDS, "balloon"] if not soak.seen[kind]]
    print("\n".join(soak.faults) or "Every guest that started has touched all its RAM.")
    return 1 if soak.faults else 0
