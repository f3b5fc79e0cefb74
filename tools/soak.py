#!/usr/bin/python3
"""Launch guests of every kind, also failing and killed, four at a time; check that nothing is left.

Run it as: tools/with-hugepages 512 tools/soak.py build/qemu-prealloc
With --lab it needs no hugepages. There guests compete for two nodes' hugepages and a cgroup's limit
on them, and then for ordinary RAM under a memory.max.
"""
import argparse
import fcntl
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from initramfs import QEMU
from lab_soak import soak_in_lab
from ram_soak import soak_ordinary_ram

# What shows that a launch of each kind really was one, and did not fall back.
SIGNS = {
    "warm": r"\([1-9].* warm\)",
    "cold": "filled",
    "background": "filling .* in the background",
    "background-killed": "filling .* in the background",
    "pinned": "to be pinned",
    "grown": "from the service",
    "delegated": "QEMU preallocates",
    "short": "pages of 2 MiB",
    "rejected": "no-such-device",
    "killed": "",
}
KINDS = list(SIGNS)
LAB_SOAKS = {"hugepages": soak_in_lab, "ordinary": soak_ordinary_ram}
POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
MARK = f"QEMU_PREALLOC_SOAK={os.getpid()}"
QUIT = b'{"execute":"qmp_capabilities"}{"execute":"query-status"}{"execute":"quit"}'


def own_processes() -> list[str]:
    """The names of all processes that this run gave rise to."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if MARK.encode() in (process / "environ").read_bytes().split(b"\0"):
                names.append((process / "comm").read_text().strip())
        except OSError:
            continue
    return sorted(names)


class Soak:
    def __init__(self, launcher: str, folder: str) -> None:
        self.launcher = launcher
        self.turns = Path(folder) / "turns"
        self.witnessed: list[str] = []
        self.pool_mib = 2 * int((POOL / "free_hugepages").read_text())
        self.socket = f"{folder}/socket"
        self.common = ["--socket", self.socket, "--config", os.devnull]
        self.service = subprocess.Popen(
            ["env", MARK, launcher, "serve", *self.common], stderr=subprocess.PIPE
        )
        if not self.service.stderr or b"listening" not in self.service.stderr.readline():
            raise RuntimeError("the service did not start")

    def command(self, name: str, *args: str) -> list[str]:
        return ["env", MARK, self.launcher, name, *self.common, *args]

    @contextmanager
    def turn(self, mode: int) -> Iterator[None]:
        """Keeps staging apart from the launches that do not ask the service, and cannot halt it."""
        with self.turns.open("a") as file:
            fcntl.flock(file, mode)
            yield

    def state(self) -> dict[str, object]:
        subprocess.run(self.command("drain"), capture_output=True, check=True)
        time.sleep(0.1)  # for the threads that served the drain to end
        status = json.loads(subprocess.check_output(self.command("status", "--json")))
        return {
            "pools": {file.name: file.read_text() for file in POOL.glob("*_hugepages")},
            "claims": [node["dedicated_cpus"] for node in status["nodes"]],
            "descriptors": len(os.listdir(f"/proc/{self.service.pid}/fd")),
            "threads": len(os.listdir(f"/proc/{self.service.pid}/task")),
            "processes": own_processes(),
        }

    def state_at_rest(self) -> dict[str, object]:
        """The service's own start, and the threads that answer us, take a moment to end."""
        readings = [self.state()]
        while readings[-3:] != [readings[-1]] * 3:
            time.sleep(0.2)
            readings.append(self.state())
        return readings[-1]

    def launch(self, seed: int) -> str:
        """Returns what went wrong, if anything did."""
        rng = random.Random(seed)
        kind = KINDS[seed % len(KINDS)]
        mib = {"short": 1 << 20, "grown": self.pool_mib + 64}.get(kind, rng.choice([32, 64, 128]))
        guest = [
            QEMU,
            "-nodefaults",
            "-display",
            "none",
            "-accel",
            "tcg,tb-size=8",
            "-qmp",
            "stdio",
            "-m",
            str(mib),
            *(["-device", "no-such-device"] if kind == "rejected" else []),
        ]
        if kind in ("warm", "grown"):
            backend = f"id=m,size={mib}M,mem-path={os.environ['HUGETLBFS']},share=on,prealloc=on"
            guest += ["-object", f"memory-backend-file,{backend}", "-machine", "memory-backend=m"]
        options = ["--hugepages", "2M", *([] if kind == "short" else ["--grow-pool"])]
        if kind == "warm":
            with self.turn(fcntl.LOCK_EX):
                stage = self.command("warm", *options, *guest)
                subprocess.run(stage, capture_output=True, check=False)
        options += {
            "cold": ["--socket", "none"],
            "background": ["--socket", "none", "--background-fill"],
            "background-killed": ["--socket", "none", "--background-fill", "--threads", "1"],
            "delegated": ["--no-handover"],
            "pinned": ["--pin", "one-to-one"],
            "killed": ["--pin", "one-to-one"],
        }.get(kind, [])
        turn = self.turn(fcntl.LOCK_SH) if "none" in options else nullcontext()
        with turn, subprocess.Popen(
            self.command("run", *options, *guest),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            early = b""
            if kind == "background-killed" and process.stdout:  # not before it has a companion
                early = os.read(process.stdout.fileno(), 4096)
            if kind.endswith("killed"):
                time.sleep(rng.uniform(0, 0.05))
                process.kill()
            said = (early + process.communicate(QUIT, timeout=120)[0]).decode(errors="replace")
        expected = -9 if kind.endswith("killed") else {"short": 125, "rejected": 1}.get(kind, 0)
        lost_race_for_cpus = process.returncode == 125 and "one-to-one needs" in said
        if process.returncode == expected and re.search(SIGNS[kind], said):
            self.witnessed.append(kind)
        if process.returncode == expected or lost_race_for_cpus:
            return ""
        return f"launch {seed} ({kind}) exited with {process.returncode}: {said}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--launches", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lab", action="store_true")
    parser.add_argument("--only", choices=LAB_SOAKS, help="with --lab: one kind of memory")
    args = parser.parse_args()
    if args.only and not args.lab:
        parser.error("--only needs --lab")
    if args.lab:
        soaks = [LAB_SOAKS[args.only]] if args.only else LAB_SOAKS.values()
        return max(soak(args.launcher, args.launches, args.seed) for soak in soaks)
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(args.launcher, folder)
        try:
            before = soak.state_at_rest()
            with ThreadPoolExecutor(4) as workers:
                seeds = range(args.seed, args.seed + args.launches)
                faults = [fault for fault in workers.map(soak.launch, seeds) if fault]
            deadline = time.monotonic() + 20
            while (after := soak.state()) != before and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            soak.service.terminate()
            soak.service.wait()
    faults += [
        f"{name}: {before[name]} became {after[name]}"
        for name in before
        if before[name] != after[name]
    ]
    seen = Counter(soak.witnessed)
    print("Launches that went as meant:", ", ".join(f"{seen[kind]} {kind}" for kind in KINDS))
    faults += [f"no launch was really {kind}" for kind in KINDS if not seen[kind]]
    print("\n".join(faults) or f"After {args.launches} launches, as before: {', '.join(before)}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
