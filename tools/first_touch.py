#!/usr/bin/python3
"""Measure the worst first touch of guest RAM in a background fill, and with no fill.

Two busy processes run for each CPU. The script maps a paused guest's RAM and writes to random
pages, so it takes the faults that a vCPU would, and waits for the same locks.

Run it as: tools/with-hugepages 4096 tools/first_touch.py build/qemu-prealloc
"""
import argparse
import contextlib
import mmap
import os
import random
import statistics
import subprocess
import time
from pathlib import Path
from typing import Iterator

from paused_guest import command_line, paused_guest

PAGE = 2 << 20
PAUSE_SECONDS = 0.0003  # between touches, so that the filler gets to most pages first


@contextlib.contextmanager
def busy_host() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for cpu in 2 * sorted(os.sched_getaffinity(0)):
            spin = ["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"]
            # A session each, like the filler: the scheduler may share the CPUs out by session.
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *spin], start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        yield


def ram_of(pid: int) -> Path:
    return next(fd for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.stat().st_blksize == PAGE)


def touch(command: list[str], most: int | None = None) -> list[float]:
    """The milliseconds of each touch, until the RAM is full or `most` have been made."""
    times: list[float] = []
    with paused_guest(command) as guest, open(ram_of(guest.pid), "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as ram:
            offsets = range(0, len(ram), PAGE)
            for offset in random.sample(offsets, len(offsets))[:most]:
                if os.fstat(file.fileno()).st_blocks * 512 == len(ram):
                    break
                start = time.perf_counter()
                ram[offset] = 1
                times.append(1000 * (time.perf_counter() - start))
                resume = time.perf_counter() + PAUSE_SECONDS
                while time.perf_counter() < resume:  # a booting vCPU does not sleep either
                    pass
            if not times:
                raise SystemExit("no touch met a running fill; try a larger --mib")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--mib", type=int, default=8192)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    launcher = [args.launcher, "--config", os.devnull, "--socket", "none"]
    behind = [*launcher, "--background-fill", *command_line(args.mib, True)]
    # Through the launcher too, which waits for the last guest's pages.
    unfilled = [*launcher, *command_line(args.mib, False)]
    worst: dict[str, list[float]] = {"no fill": [], "mid-fill": []}
    touches = 0
    with busy_host():
        for _ in range(args.runs):
            times = touch(behind)
            touches += len(times)
            worst["mid-fill"].append(max(times))
            worst["no fill"].append(max(touch(unfilled, len(times))))
    print(f"{args.mib} MiB, {args.runs} runs, {touches} touches in each case")
    print(f"{'Worst touch':12}{'of a median run':>18}{'of all':>12}")
    for name, times in worst.items():
        print(f"{name:12}{statistics.median(times):15.1f} ms{max(times):9.1f} ms")
    median = statistics.median(worst["mid-fill"]) / statistics.median(worst["no fill"])
    highest = max(worst["mid-fill"]) / max(worst["no fill"])
    print(f"{'ratio':12}{median:18.2f}{highest:12.2f}")


if __name__ == "__main__":
    main()
