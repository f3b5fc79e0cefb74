#!/usr/bin/python3
"""Time the starts of two builds side by side: cold, warm, pass-through, and from an empty pool.

Run it as root, on an idle host without hugepages. It adds the pages it needs, and removes them.
"""
import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator

from paused_guest import command_line, paused_guest

POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
WITH_HUGEPAGES = Path(__file__).with_name("with-hugepages")
GROUPS = {"starts": ["cold", "warm", "pass-through"], "growth": ["grow-pool"]}


def pool() -> list[int]:
    return [int((POOL / f"{name}_hugepages").read_text()) for name in ("nr", "free", "resv")]


def wait_for_pool(counts: list[int]) -> None:
    deadline = time.monotonic() + 60
    while pool() != counts:
        if time.monotonic() > deadline:
            raise SystemExit(f"the pool's counts were {counts}, and have stayed at {pool()}")
        time.sleep(0.01)


class Build:
    def __init__(self, launcher: str, folder: str) -> None:
        self.launcher, self.folder = launcher, Path(folder)
        self.socket = f"{folder}/socket"

    def command(self, name: str, socket: str) -> list[str]:
        return [self.launcher, name, "--config", os.devnull, "--socket", socket]

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        command = self.command("serve", self.socket)
        with subprocess.Popen(command, stderr=subprocess.PIPE) as service:
            try:
                if not service.stderr or b"listening" not in service.stderr.readline():
                    raise SystemExit(f"the service of {self.launcher} did not start")
                yield
            finally:
                service.terminate()

    def time_start(self, case: str, mib: int) -> float:
        guest = command_line(mib, prealloc=case != "pass-through")
        if case == "warm":
            guest = command_line(mib, True, f"file,mem-path={os.environ['HUGETLBFS']},share=on")
        before = pool()
        with contextlib.ExitStack() as stack:
            if case == "warm":
                stack.enter_context(self.serving())
                warm = self.command("warm", self.socket)
                subprocess.run([*warm, *guest], capture_output=True, check=True)
            report = self.folder / "report"
            run = self.command("run", self.socket if case == "warm" else "none")
            run += ["--report", str(report), *(["--grow-pool"] if case == "grow-pool" else [])]
            milliseconds = stack.enter_context(paused_guest([*run, *guest])).start_ms
            said = json.loads(report.read_text())
        wait_for_pool(before)
        action = "leave" if case == "pass-through" else "fill"
        warm_bytes = mib << 20 if case == "warm" else 0
        if (said["backends"][0]["action"], said["warm_bytes"]) != (action, warm_bytes):
            raise SystemExit(f"the {case} start of {self.launcher} was not one: {said['warnings']}")
        return milliseconds


def print_row(case: str, figure: str, old: float, new: float) -> None:
    print(f"{case:14}{figure:8}{old:9.1f} ms{new:9.1f} ms{new / old:10.2f}")


def compare(args: argparse.Namespace) -> None:
    if args.group == "growth" and pool()[0] != 0:
        raise SystemExit(f"the pool is not empty; write 0 to {POOL}/nr_hugepages")
    cases = GROUPS[args.group]
    times: dict[tuple[str, int], list[float]] = {(c, side): [] for c in cases for side in (0, 1)}
    # In memory, since a disk's latency would count against the launcher.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        builds = [Build(args.old, folder), Build(args.new, folder)]
        for turn in range(args.runs + 1):  # the first only warms the host
            for case, side in random.Random(turn).sample(list(times), len(times)):
                times[case, side].append(builds[side].time_start(case, args.mib))
    for case in cases:
        old, new = (times[case, side][1:] for side in (0, 1))
        print_row(case, "median", statistics.median(old), statistics.median(new))
        # On a virtual host fresh memory is slow to back, and single growths differ threefold.
        print_row(case, "best", min(old), min(new))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--mib", type=int, default=8192)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--group", choices=GROUPS, help="only these, on the pool as it is")
    args = parser.parse_args()
    if args.runs < 1 or args.mib < 2 or args.mib % 2:
        parser.error("--runs must be at least 1, and --mib a multiple of 2")
    if args.group:
        compare(args)
        return 0
    print(
        f"{f'{args.mib} MiB, {args.runs} runs':22}{'old':>12}{'new':>12}{'new/old':>10}", flush=True
    )
    for group, pages in (("starts", args.mib // 2), ("growth", 0)):
        again = [sys.executable, *sys.argv, "--group", group]
        if status := subprocess.call([str(WITH_HUGEPAGES), str(pages), *again]):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
